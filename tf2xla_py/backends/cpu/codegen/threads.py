"""Takes a call from XLA's FFI, and shares its tasks between the calling thread and XLA's pool.

A call posts its tasks in a slot, as one range for each thread. A thread works through its own range, and so
keeps to one part of the image from layer to layer; then it steals from the ends of the others. So a call
needs no help to finish. A helper looks for more work before it goes back to the pool, as waking it takes as
long as a small layer.
"""

import functools
import pathlib
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from tf2xla_py.backends.cpu.codegen import machine, parts
from tf2xla_py.native import jit
from tf2xla_py.native.ir import Function, Type, Value, Variable

CODE, PLAN, RESULT, OPERANDS = range(4)
"""The words of a job, which each task is given. Its code is a list of addresses, the task's first."""
MAX_CODE = MAX_OPERANDS = 32
HEADER = 4 + MAX_OPERANDS
"""The words that a plan starts with: see `header`."""

_SLOTS, _MAX_THREADS, _LINE = 8, 256, 128
_IS_TAKEN, _JOB, _THREADS, _UNFINISHED, _RANGES = 0, 8, 16, _LINE, 2 * _LINE
"""A slot's fields. A range has its first task in its low half, and the one past its last in the other."""
_SLOT_SIZE = _RANGES + _MAX_THREADS * _LINE
_PATIENCE = 2000
"""How often a thread looks in vain before it gives up its core. That takes about 50 µs."""
_HUGE_PAGE, _MADV_HUGEPAGE = 1 << 21, 14

_FIELDS = {
    "Api": {"XLA_FFI_ThreadPool_Schedule": 15, "XLA_FFI_ThreadPool_NumThreads": 16},
    "Api_Version": {"major_version": 2, "minor_version": 3},
    "Args": {"size": 2, "args": 4},
    "Array": {"data": 2},
    "Attrs": {"attrs": 5},
    "Buffer": {"data": 3},
    "CallFrame": {"extension_start": 1, "api": 2, "ctx": 3, "args": 5, "rets": 6, "attrs": 7},
    "Error_Destroy_Args": {"error": 2},
    "Metadata": {"api_version": 1},
    "Metadata_Extension": {"metadata": 1},
    "Rets": {"rets": 4},
    "ThreadPool_NumThreads_Args": {"ctx": 2, "num_threads": 3},
    "ThreadPool_Schedule_Args": {"ctx": 2, "task": 3, "data": 4},
}
"""The places that this module counts on, among the fields of the structs in XLA's c_api.h."""


@functools.cache
def ffi_version() -> tuple[int, int] | None:
    """That of the header which jaxlib ships. None if its structs are not laid out as they are read here."""
    try:
        header = pathlib.Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text("utf-8")
    except OSError:
        return None
    structs = dict(re.findall(r"struct XLA_FFI_(\w+) \{(.*?)\}", re.sub("//.*", "", header), re.DOTALL))
    for name, expected in _FIELDS.items():
        found = {field: place for place, field in enumerate(re.findall(r"(\w+)\)?;", structs.get(name, "")))}
        if not expected.items() <= found.items():
            return None
    version = dict(re.findall(r"#define XLA_FFI_API_(MAJOR|MINOR) (\d+)", header))
    return (0, int(version["MINOR"])) if version.get("MAJOR") == "0" else None


def header(
    tasks: int, nests: int, result_bytes: int, starts: Sequence[int] = (), arity: int = 0
) -> list[int]:
    """`starts` are where the operands start in their buffers. The epilogue's come after `arity` others."""
    return [tasks, nests, *starts, *[0] * (MAX_OPERANDS - len(starts)), result_bytes, arity]


class Handler(NamedTuple):
    address: int
    code: np.ndarray
    """It must outlive the handler's calls, which wait while any of it is 0."""


def handlers(count: int) -> list[Handler]:
    functions = [Function(f"handler{index}", 1) for index in range(count)]
    arrays = np.zeros((count, MAX_CODE), np.int64)
    for f, code in zip(functions, arrays):
        f.leave(f.call(f.value(_dispatcher()), f.args[0], code.ctypes.data))
    return [Handler(f.address(), code) for f, code in zip(jit.submit(functions, [], level=0), arrays)]


@functools.cache
def _dispatcher() -> int:
    drain = _drain()
    helper = _helper(drain)
    share = _share(drain, helper)
    f = Function("dispatch", 2)
    frame, code = f.args
    with f.when(frame[1].differs(0)):  # XLA asks which version the handler was written for.
        for place, number in enumerate(ffi_version() or ()):
            f.store(frame[1][3] + 24 + 4 * place, f.value(number, Type("i32")))
        f.leave()
    _wait_until_linked(code)
    job = f.stack(8 * (OPERANDS + MAX_OPERANDS))
    job[CODE] = code
    job[PLAN], job[RESULT] = frame[20][0][2], frame[14][0][3]  # The first attribute's data, and the result's.
    with f.loop(frame[7]) as index:
        job[OPERANDS + index] = frame[9][index][3] + job[PLAN][2 + index]
    if sys.platform == "linux":
        _ask_for_huge_pages(job[RESULT], job[PLAN][HEADER - 2])
    tasks, scratch = job[PLAN][0], f.stack(sum(parts.Scratch()))
    with f.when(tasks > 1), f.when(f.call(share, frame, job, tasks, scratch).differs(0)):
        f.leave()
    with f.loop(tasks) as index:
        f.call(code[0], job, index, scratch)
    return machine.submit(drain, helper, share, f).address()


def _wait_until_linked(code: Value) -> None:
    f = code.f
    with f.loop(8 * MAX_CODE, 8) as at:

        def is_missing() -> Value:
            return f.atomic_load(code + at).equals(0)

        with f.when(is_missing()), f.repeat(is_missing):
            f.external("usleep", Type("i32"), f.value(100, Type("i32")))


def _ask_for_huge_pages(address: Value, size: Value) -> None:
    """As NumPy does. XLA maps large scratch memory afresh on each call, and small pages fault one by one."""
    with address.f.when(size >= _HUGE_PAGE // 2):
        start, end = address & -_HUGE_PAGE, (address + size + _HUGE_PAGE - 1) & -_HUGE_PAGE
        address.f.external("madvise", Type("i32"), start, end - start, _MADV_HUGEPAGE)


def _share(drain: Function, helper: Function) -> Function:
    """Runs the job and gives 1, unless there is no other thread or no free slot."""
    f = Function("share", 4)
    frame, job, tasks, scratch = f.args
    answer = f.stack(8)
    answer[0] = 1
    _call_xla(frame, 18, frame[3], answer)
    threads = f.least(f.least(answer[0], _MAX_THREADS), tasks)
    with f.when(threads > 1), f.loop(_SLOTS * _SLOT_SIZE, _SLOT_SIZE) as offset:
        slot = _slots(f) + offset
        with f.when(f.compare_and_swap(slot + _IS_TAKEN, 0, 1)):
            f.store(slot + _JOB, job)
            f.atomic_store(slot + _UNFINISHED, tasks)
            with f.loop(threads) as thread:
                first, end = tasks * thread // threads, tasks * (thread + 1) // threads
                f.atomic_store(slot + _RANGES + thread * _LINE, end << 32 | first)
            f.atomic("xchg", slot + _THREADS, threads)
            with f.range(threads - 1 - f.atomic_load(_awake(f))):
                _call_xla(frame, 17, frame[3], f.address_of(helper.name), f.atomic("add", _awake(f), 1) + 1)
            f.call(drain, slot, 0, scratch)
            f.atomic_store(slot + _THREADS, 0)
            looks = Variable(f, 0)
            with f.repeat(lambda: f.atomic_load(slot + _UNFINISHED) > 0):
                _pause(f, looks)
                with f.when(looks.get() > _PATIENCE):  # The helper may be waiting for this core.
                    f.external("sched_yield", Type("i32"))
            f.atomic_store(slot + _IS_TAKEN, 0)
            f.leave(1)
    return f


def _drain() -> Function:
    """Runs a slot's tasks until none is left, given the thread's number. Gives how many it ran.

    The job is on its caller's stack, and so is read only while this thread holds one of its tasks.
    """
    f = Function("drain", 3)
    slot, thread, scratch = f.args
    count, left, threads = Variable(f, 0), Variable(f, 0), f.atomic_load(slot + _THREADS)
    with f.range(threads) as turn, f.repeat(lambda: left.get() > 0):
        address, is_stolen = slot + _RANGES + (thread + turn) % threads * _LINE, turn > 0
        both = f.atomic_load(address)
        first, end = both & 0xFFFFFFFF, both >> 32
        left.set(end - first)
        rest = both + f.select(is_stolen, -1 << 32, 1)
        with f.when(first < end), f.when(f.compare_and_swap(address, both, rest)):
            job = f.load(slot + _JOB)
            f.call(job[CODE][0], job, f.select(is_stolen, end - 1, first), scratch)
            count.set(count.get() + 1)
    with f.when(count.get() > 0):
        f.atomic("sub", slot + _UNFINISHED, count.get())
    f.leave(count.get())
    return f


def _helper(drain: Function) -> Function:
    f = Function("helper", 1)
    looks, scratch = Variable(f, 0), f.stack(sum(parts.Scratch()))

    def look() -> None:
        with f.loop(_SLOTS * _SLOT_SIZE, _SLOT_SIZE) as offset:
            looks.set(f.select(f.call(drain, _slots(f) + offset, *f.args, scratch) > 0, 0, looks.get()))

    with f.repeat(lambda: looks.get() < _PATIENCE):
        _pause(f, looks)
        look()
    f.atomic("sub", _awake(f), 1)
    look()  # A call may just have counted on this thread.
    return f


def _slots(f: Function) -> Value:
    return f.static("slots", _SLOTS * _SLOT_SIZE)


def _awake(f: Function) -> Value:
    """The number of helpers that are running or about to."""
    return f.static("awake", 8)


def _pause(f: Function, looks: Variable) -> None:
    looks.set(looks.get() + 1)
    if jit.IS_X86:
        f.external("llvm.x86.sse2.pause", None)
    else:
        f.external("llvm.aarch64.isb", None, f.value(15, Type("i32")))


def _call_xla(frame: Value, place: int, *fields: Value | int) -> None:
    """Calls the function at that word of XLA's API. It fails only if there is no pool, which is no matter."""
    f, api = frame.f, frame[2]

    def call(place: int, *fields: Value | int) -> Value:
        request = f.stack(size := 8 * (2 + len(fields)))
        for index, field in enumerate([size, 0, *fields]):
            request[index] = field
        return f.call(api[place], request)

    error = call(place, *fields)
    with f.when(error.differs(0)):
        call(8, error)
