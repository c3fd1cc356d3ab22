"""Generated kernels run where they can, and stay out of what leaves the process."""

import os
import pathlib
import subprocess
import sys

import jax
import numpy as np
import pytest

import tf2xla_py as tx
from tf2xla_py.backends.cpu import options
from tf2xla_py.backends.cpu.codegen import call, machine, threads
from tf2xla_py.native import jit

pytestmark = pytest.mark.skipif(not call.is_available(), reason="no kernels for this machine")
X = np.ones((4, 16, 16, 8), np.float32)


def network(**options):
    g = tx.Graph()
    x, w = g.placeholder("x", X.shape, X.dtype), np.ones((3, 3, 8, 40), np.float32)
    return tx.translate(g, outputs={"y": g.op("Conv2D", x, w, strides=[1] * 4, padding="VALID")}, **options)


def applied(model):
    return lambda x: model.apply({}, x)[0]["y"]


def has_kernel(model):
    assert (np.asarray(model(X)["y"]) == 72).all()
    return 'custom_call_target="tf2xla_' in model.hlo(X, stage="optimized_hlo")


def test_a_call_and_a_callers_jit_use_kernels_but_no_export_does():
    model = network()
    assert has_kernel(model) and "custom-call" not in model.hlo(X)
    for function, x in [(applied(model), X), (jax.vmap(applied(model)), X[None])]:
        jitted = jax.jit(function)
        assert "custom_call" in jitted.lower(x).as_text() and (np.asarray(jitted(x)) == 72).all()
        exported = jax.export.export(jitted)(x)
        assert "custom_call" not in exported.mlir_module() and (np.asarray(exported.call(x)) == 72).all()


def test_no_kernel_without_tune():
    assert not has_kernel(network(tune=False))


def test_no_kernel_on_an_unknown_processor(monkeypatch):
    monkeypatch.setattr(jit, "IS_X86", False)
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    assert not has_kernel(network())


def test_no_kernel_if_the_ffi_is_laid_out_otherwise(monkeypatch, tmp_path):
    name = "xla/ffi/api/c_api.h"
    header = pathlib.Path(jax.ffi.include_dir(), name).read_text()
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text(header.replace("XLA_FFI_Args args;", "void* more; XLA_FFI_Args args;"))
    monkeypatch.setattr(jax.ffi, "include_dir", lambda: tmp_path)
    monkeypatch.setattr(threads, "ffi_version", threads.ffi_version.__wrapped__)
    assert not has_kernel(network())


def test_xlas_flag_limits_the_width(monkeypatch):
    monkeypatch.setattr(options, "_extensions", lambda: {"X86_V3", "X86_V4"})
    monkeypatch.setattr(jit, "IS_X86", True)
    for isa, registers in {"AVX512": machine.AVX512, "AVX2": machine.AVX2, "AVX": None}.items():
        monkeypatch.setenv("XLA_FLAGS", f"--xla_cpu_max_isa={isa}")
        assert machine.registers() == registers


LATE = """
import atexit, time, test_portability as test
link = test.jit.addresses
test.jit.addresses = lambda codes: time.sleep(1) or link(codes)
{}(lambda: print(test.has_kernel(test.network())))
"""


@pytest.mark.parametrize("run", ["(lambda f: f())", "test.network(tune=False)(test.X); atexit.register"])
def test_a_call_waits_for_kernels_that_compile_slowly_or_as_python_exits(run):
    command = [sys.executable, "-c", LATE.format(run)]
    assert subprocess.check_output(command, cwd=pathlib.Path(__file__).parent, timeout=300).strip() == b"True"


def test_the_compile_cache_serves_a_fresh_process_and_a_mesh_gets_xlas_ops(tmp_path):
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_NUM_CPU_DEVICES": "2",
    }
    outputs = [
        subprocess.check_output([sys.executable, __file__], env=environment, timeout=300) for _ in "12"
    ]
    assert [b"cache_hits" in output for output in outputs] == [False, True]


if __name__ == "__main__":
    jax.monitoring.register_event_listener(lambda event, **_: print(event, file=log))
    log = sys.stdout
    assert (np.asarray(network()(X)["y"]) == 72).all()
    log = sys.stderr
    halves = jax.device_put(X, jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "batch"), jax.P("batch")))
    function = jax.jit(applied(network()))
    assert "tf2xla_" not in function.lower(halves).as_text() and (np.asarray(function(halves)) == 72).all()
