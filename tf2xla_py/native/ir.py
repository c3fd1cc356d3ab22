"""Writes LLVM IR as text, with Python's operators for arithmetic and `with` for control flow.

An address is an integer like any other. A scalar beside a vector is broadcast.
"""

import contextlib
import itertools
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Type(NamedTuple):
    element: str
    lanes: int = 0
    """0 for a scalar."""

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    @property
    def itemsize(self) -> int:
        return 4 if self.element in ("float", "i32") else 8

    @property
    def size(self) -> int:
        return self.itemsize * (self.lanes or 1)


WORD = Type("i64")


def _arithmetic(on_integers: str, on_floats: str = "") -> Callable[["Value", Any], "Value"]:
    def method(x: "Value", y: Any) -> "Value":
        x, y = x.f.alike(x, y)
        instruction = on_floats if x.type.is_float else on_integers
        result = Type("i1", x.type.lanes) if "cmp" in instruction else x.type
        return x.f.emit(result, f"{instruction} {x}, {y.name}")

    return method


class Value:
    def __init__(self, f: "Function", type: Type, name: str, constant: float | None = None) -> None:
        self.f, self.type, self.name, self.constant = f, type, name, constant

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic("", "fdiv")
    __floordiv__ = _arithmetic("udiv")
    __mod__ = _arithmetic("urem")
    __and__ = _arithmetic("and")
    __or__ = _arithmetic("or")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("lshr")
    __lt__ = _arithmetic("icmp slt", "fcmp olt")
    __le__ = _arithmetic("icmp sle", "fcmp ole")
    __gt__ = _arithmetic("icmp sgt", "fcmp ogt")
    __ge__ = _arithmetic("icmp sge", "fcmp oge")
    equals = _arithmetic("icmp eq", "fcmp oeq")
    differs = _arithmetic("icmp ne", "fcmp une")
    is_index_of = _arithmetic("icmp ult")
    """Whether it is at least 0, and less than a size."""

    def __neg__(self) -> "Value":
        return self.f.emit(self.type, f"fneg {self}")

    def total(self) -> "Value":
        """Of a vector's lanes, in any order."""
        scalar, name = Type(self.type.element), f"llvm.vector.reduce.fadd.{_suffix(self.type)}"
        return self.f.external(name, scalar, self.f.value(-0.0, scalar), self, flags="reassoc")

    def maximum(self) -> "Value":
        """Of a vector's lanes. It passes NaN on."""
        return self.f.external(
            f"llvm.vector.reduce.fmaximum.{_suffix(self.type)}", Type(self.type.element), self
        )

    def shuffle(self, other: "Value", lanes: list[int]) -> "Value":
        """The lanes of `other` are numbered after its own."""
        order = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.f.emit(self.type, f"shufflevector {self}, {other}, <{len(lanes)} x i32> <{order}>")

    def convert(self, instruction: str, element: str) -> "Value":
        result = Type(element, self.type.lanes)
        return self.f.emit(result, f"{instruction} {self} to {result}")

    def __getitem__(self, index: Any) -> "Value":
        """A word of the array at this address."""
        return self.f.load(self + index * 8)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.f.store(self + index * 8, value)


class Variable:
    """A value that a loop or a branch changes. LLVM keeps it in a register."""

    def __init__(self, f: "Function", first: Any) -> None:
        self._f, self.type = f, f.value(first).type
        self._slot = f.allocate(str(self.type))
        self.set(first)

    def get(self) -> Value:
        return self._f.emit(self.type, f"load {self.type}, {self._slot}")

    def set(self, value: Any) -> None:
        self._f.do(f"store {self._f.value(value, self.type)}, {self._slot}")


class Function:
    """A function from words to a word. Its result is 0, unless it leaves with another."""

    def __init__(self, name: str, arity: int) -> None:
        self.name, self.args = name, [Value(self, WORD, f"%a{index}") for index in range(arity)]
        self._entry: list[str] = []
        self._body: list[str] = []
        self.declarations: dict[str, None] = {}
        self._numbers = itertools.count()

    def __str__(self) -> str:
        head = f"define i64 @{self.name}({', '.join(map(str, self.args))}) #0 {{"
        return "\n".join([head, *self._entry, *self._body, "ret i64 0", "}"])

    def do(self, instruction: str) -> None:
        self._body.append(instruction)

    def emit(self, type: Type, instruction: str) -> Value:
        result = Value(self, type, f"%v{next(self._numbers)}")
        self.do(f"{result.name} = {instruction}")
        return result

    def value(self, x: Any, type: Type | None = None) -> Value:
        """A number as a constant, or a scalar as a vector."""
        if not isinstance(x, Value):
            type = type or WORD
            text = f"0x{struct.pack('>d', x).hex()}" if type.is_float else str(int(x))
            return Value(self, type, f"splat ({type.element} {text})" if type.lanes else text, x)
        if not type or x.type.lanes == type.lanes:
            return x
        type = Type(x.type.element, type.lanes)
        first = self.emit(type, f"insertelement {type} poison, {x}, i32 0")
        return self.emit(type, f"shufflevector {first}, {type} poison, <{type.lanes} x i32> zeroinitializer")

    def alike(self, *xs: Any) -> list[Value]:
        type = max((x.type for x in xs if isinstance(x, Value)), key=lambda t: t.lanes, default=WORD)
        return [self.value(x, type) for x in xs]

    def iota(self, type: Type) -> Value:
        return Value(self, type, f"<{', '.join(f'{type.element} {i}' for i in range(type.lanes))}>")

    def select(self, condition: Value, x: Any, y: Any) -> Value:
        x, y = self.alike(x, y)
        return self.emit(x.type, f"select {condition}, {x}, {y}")

    def least(self, x: Any, y: Any) -> Value:
        return self.intrinsic("smin", x, y)

    def intrinsic(self, name: str, *args: Any) -> Value:
        """One whose operands and result have one type."""
        values = self.alike(*args)
        return self.external(f"llvm.{name}.{_suffix(values[0].type)}", values[0].type, *values)

    def external(self, name: str, result: Type | None, *args: Any, flags: str = "") -> Any:
        values = list(map(self.value, args))
        self.declarations[f"declare {result or 'void'} @{name}({', '.join(str(x.type) for x in values)})"] = (
            None
        )
        call = f"call {flags} {result or 'void'} @{name}({', '.join(map(str, values))})"
        return self.emit(result, call) if result else self.do(call)

    def call(self, callee: "Function | Value", *args: Any) -> Value:
        target = f"@{callee.name}" if isinstance(callee, Function) else self.pointer(callee).name
        return self.emit(WORD, f"call i64 {target}({', '.join(str(self.value(x)) for x in args)})")

    def allocate(self, what: str) -> Value:
        slot = Value(self, Type("ptr"), f"%v{next(self._numbers)}")
        self._entry.append(f"{slot.name} = alloca {what}")
        return slot

    def stack(self, size: int) -> Value:
        """The address of so many bytes, which last until the function returns."""
        return self.allocate(f"[{size} x i8], align 64").convert("ptrtoint", "i64")

    def address_of(self, name: str) -> Value:
        return Value(self, Type("ptr"), f"@{name}").convert("ptrtoint", "i64")

    def static(self, name: str, size: int) -> Value:
        """The address of so many bytes, which start as zeros and last as long as the process."""
        self.declarations[f"@{name} = internal global [{size} x i8] zeroinitializer, align 128"] = None
        return self.address_of(name)

    def pointer(self, address: Any) -> Value:
        return self.value(address).convert("inttoptr", "ptr")

    def load(self, address: Value, type: Type = WORD, mask: Value | None = None) -> Value:
        """The lanes that a mask leaves out are not read, and give zeros."""
        pointer = self.pointer(address)
        if mask is None:
            return self.emit(type, f"load {type}, {pointer}, align 1")
        operands = pointer, self.value(1, Type("i32")), mask, self.value(0, type)
        return self.external(f"llvm.masked.load.{_suffix(type)}.p0", type, *operands)

    def store(self, address: Value, value: Any, mask: Value | None = None) -> None:
        pointer, value = self.pointer(address), self.value(value)
        if mask is None:
            return self.do(f"store {value}, {pointer}, align 1")
        operands = value, pointer, self.value(1, Type("i32")), mask
        self.external(f"llvm.masked.store.{_suffix(value.type)}.p0", None, *operands)

    def prefetch(self, address: Value) -> None:
        """It never faults, whatever the address."""
        options = (self.value(x, Type("i32")) for x in (0, 2, 1))  # Data to be read, into the second cache.
        self.external("llvm.prefetch.p0", None, self.pointer(address), *options)

    def first_lanes(self, count: Value, vector: Type) -> Value:
        """A mask."""
        return self.iota(Type("i32", vector.lanes)) < count.convert("trunc", "i32")

    def atomic_load(self, address: Value) -> Value:
        return self.emit(WORD, f"load atomic i64, {self.pointer(address)} seq_cst, align 8")

    def atomic_store(self, address: Value, value: Any) -> None:
        self.do(f"store atomic {self.value(value)}, {self.pointer(address)} release, align 8")

    def atomic(self, operation: str, address: Value, operand: Any) -> Value:
        """Gives what was there before."""
        return self.emit(
            WORD, f"atomicrmw {operation} {self.pointer(address)}, {self.value(operand)} seq_cst"
        )

    def compare_and_swap(self, address: Value, old: Any, new: Any) -> Value:
        operands = f"{self.pointer(address)}, {self.value(old)}, {self.value(new)}"
        pair = self.emit(Type("{i64, i1}"), f"cmpxchg {operands} seq_cst seq_cst")
        return self.emit(Type("i1"), f"extractvalue {pair}, 1")

    def leave(self, result: Any = 0) -> None:
        self.do(f"ret {self.value(result)}\n{self.label()}:")

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def jump(self, label: str, then: str | None = None) -> None:
        """`then` labels what is written next."""
        self.do(f"br label %{label}\n{then or self.label()}:")

    def jump_unless(self, condition: Value, label: str) -> None:
        then = self.label()
        self.do(f"br {condition}, label %{then}, label %{label}\n{then}:")

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        self.jump_unless(condition, after := self.label())
        yield
        self.jump(after, then=after)

    @contextlib.contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """Runs the body, and again for as long as the condition holds."""
        body, after = self.label(), self.label()
        self.jump(body, then=body)
        yield
        self.do(f"br {condition()}, label %{body}, label %{after}\n{after}:")

    @contextlib.contextmanager
    def loop(self, stop: Any, step: Any = 1) -> Iterator[Value]:
        """Counts from 0. The body runs at least once."""
        index = Variable(self, 0)
        with self.repeat(lambda: index.get() < stop):
            yield index.get()
            index.set(index.get() + step)

    @contextlib.contextmanager
    def range(self, stop: Any, step: Any = 1) -> Iterator[Value]:
        with self.when(self.value(stop) > 0), self.loop(stop, step) as index:
            yield index

    def by_vectors(self, count: Value, vector: Type, step: Callable[[Value, Value | None], None]) -> None:
        """Covers so many elements. A step is given its offset in bytes and, if they end within it, a mask."""
        whole, tail = (count & -vector.lanes) * vector.itemsize, count & (vector.lanes - 1)
        with self.range(whole, vector.size) as offset:
            step(offset, None)
        with self.when(tail > 0):
            step(whole, self.first_lanes(tail, vector))


def module(*functions: Function) -> str:
    declarations = {line: None for f in functions for line in f.declarations}
    attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" "probe-stack"="inline-asm" }'
    return "\n".join([*declarations, *map(str, functions), attributes])


def _suffix(type: Type) -> str:
    element = {"float": "f32", "double": "f64"}.get(type.element, type.element)
    return f"v{type.lanes}{element}" if type.lanes else element
