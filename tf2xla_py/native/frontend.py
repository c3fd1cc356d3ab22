"""Translates scalar Python to LLVM IR.

A function may use assignments, `if`, `while`, `for` over a `range`, arithmetic, comparisons, `len`, `min`,
`max`, global integers, and other such functions, which are inlined. It may return a natural number, or
raise an exception with one. Unlike in Python, a variable keeps its first type, an integer has 64 bits,
`>>` shifts zeros in, and a subscript must be of one element and not negative.
"""

import ast
import functools
import inspect
import operator
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf2xla_py.native.ir import WORD, Function, Type, Value, Variable

ArrayType = tuple[np.dtype, int]
"""With its rank."""
ERROR_BITS = 12
"""A raise returns the complement of its argument, shifted by so many bits, and the exception's index."""

_OPERATORS: dict[type, Callable[..., Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: lambda x, y: x << (y & 63),
    ast.RShift: lambda x, y: x >> (y & 63),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: Value.equals,
    ast.NotEq: Value.differs,
}
_BY_WIDTH = ["i1", "i64", "float", "double"]


class _Array(NamedTuple):
    dtype: np.dtype
    data: Value
    shape: list[Value]
    strides: list[Value]

    @classmethod
    def at(cls, address: Value, dtype: np.dtype, rank: int) -> "_Array":
        """The fields that NumPy's C API documents, after Python's header."""
        fields, axes = address + object.__basicsize__, range(rank)
        return cls(dtype, fields[0], [fields[2][i] for i in axes], [fields[3][i] for i in axes])

    @property
    def element(self) -> Type:
        if not self.dtype.isnative or self.dtype.char not in "?fd" + np.typecodes["AllInteger"]:
            raise TypeError(f"native code takes no arrays of {self.dtype}")
        return Type({"f": "float", "d": "double"}.get(self.dtype.char, f"i{8 * self.dtype.itemsize}"))


def translate(
    function: Callable[..., Any], types: Sequence[ArrayType | None]
) -> tuple[Function, list[type[Exception]]]:
    """The IR, and what it can raise. It takes an integer where a type is None, and else an array's `id`."""
    f, errors = Function(function.__name__, len(types)), list[type[Exception]]([IndexError])
    args = [_Array.at(x, *type) if type else x for x, type in zip(f.args, types)]
    result = _Inliner(f, function, errors, out_of_range := f.label()).inline(args)
    f.leave(0 if result is None else result)
    f.jump(out_of_range, then=out_of_range)
    f.leave(~0)
    return f, errors


@functools.cache
def _definition(function: Callable[..., Any]) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]


class _Inliner:
    """Writes one call of a function."""

    def __init__(
        self, f: Function, function: Callable[..., Any], errors: list[type[Exception]], out_of_range: str
    ) -> None:
        self.f, self.function, self.errors, self.out_of_range = f, function, errors, out_of_range
        self.names: dict[str, Variable | _Array] = {}
        self.loops: list[dict[type, str]] = []
        """Where `break` and `continue` go."""
        self.results: list[Variable] = []
        self.end = f.label()

    def inline(self, args: Sequence[Any]) -> Any:
        definition = _definition(self.function)
        for parameter, x in zip(definition.args.args, args, strict=True):
            self.names[parameter.arg] = x if isinstance(x, _Array) else Variable(self.f, x)
        self.block(definition.body)
        self.f.jump(self.end, then=self.end)
        results = [result.get() for result in self.results]
        return results if len(results) > 1 else results[0] if results else None

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        f = self.f
        match node:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Expr(call):
                self.value(call)
            case ast.Assign(targets, value):
                found = self.value(value)
                for target in targets:
                    self.assign(target, found)
            case ast.AugAssign(target, op, value):
                self.assign(target, self.value(ast.BinOp(target, op, value)))
            case ast.If(test, body, orelse):
                after = f.label()
                with f.when(self.truth(test)):
                    self.block(body)
                    f.jump(after)
                self.block(orelse)
                f.jump(after, then=after)
            case ast.While(test, body, []):
                self.loop(lambda: self.truth(test), body)
            case ast.For(target, ast.Call(ast.Name("range"), [*first, last]), body, []) if len(first) < 2:
                index, stop = Variable(f, self.value(first[0]) if first else 0), self.value(last)

                def step() -> None:
                    self.assign(target, index.get())
                    index.set(index.get() + 1)

                self.loop(lambda: index.get() < stop, body, step)
            case ast.Break() | ast.Continue():
                f.jump(self.loops[-1][type(node)])
            case ast.Return(value):
                values = self.value(value) if value else []
                values = values if isinstance(values, list) else [values]
                self.results = self.results or [Variable(f, x) for x in values]
                for result, x in zip(self.results, values, strict=True):
                    result.set(_converted(x, result.type))
                f.jump(self.end)
            case ast.Raise(ast.Call(ast.Name(name), [argument])):
                f.leave(f.value(-1) - (self.value(argument) << ERROR_BITS | len(self.errors)))
                self.errors.append(self.lookup(name))
            case _:
                raise SyntaxError(f"native code cannot run {ast.unparse(node)}")

    def loop(
        self, test: Callable[[], Value], body: Sequence[ast.stmt], step: Callable[[], None] = lambda: None
    ) -> None:
        start, after = self.f.label(), self.f.label()
        self.loops.append({ast.Continue: start, ast.Break: after})
        self.f.jump(start, then=start)
        self.f.jump_unless(test(), after)
        step()
        self.block(body)
        self.f.jump(start, then=after)
        self.loops.pop()

    def assign(self, target: ast.expr, x: Any) -> None:
        match target:
            case ast.Tuple(items):
                for item, part in zip(items, x, strict=True):
                    self.assign(item, part)
            case ast.Subscript(array, index):
                found = self.value(array)
                self.f.store(self.address(found, index), _converted(x, found.element))
            case ast.Name(name) if isinstance(variable := self.names.get(name), Variable):
                variable.set(_converted(x, variable.type))
            case ast.Name(name):
                self.names[name] = Variable(self.f, x)

    def value(self, node: ast.expr) -> Any:
        """A scalar, an array, or a list of scalars."""
        f = self.f
        match node:
            case ast.Constant(int(number)):
                return f.value(number)
            case ast.Name(name):
                found = self.names.get(name) or f.value(operator.index(self.lookup(name)))
                return found.get() if isinstance(found, Variable) else found
            case ast.Tuple(items):
                return list(map(self.value, items))
            case ast.Attribute(array, "shape"):
                return self.value(array).shape
            case ast.Subscript(ast.Call() | ast.Attribute() as values, ast.Constant(index)):
                return self.value(values)[index]
            case ast.Subscript(array, index):
                found = self.value(array)
                x = f.load(self.address(found, index), found.element)
                return x if x.type.is_float else _converted(x, WORD, is_signed=found.dtype.kind == "i")
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](*_promoted(self.value(left), self.value(right)))
            case ast.UnaryOp(ast.USub(), operand):
                return self.value(operand) * -1
            case ast.UnaryOp(ast.Not(), operand):
                return self.truth(operand).equals(0)
            case ast.BoolOp(op, operands):
                result, after = Variable(f, f.value(0, Type("i1"))), f.label()
                for operand in operands:
                    result.set(self.truth(operand))
                    f.jump_unless(result.get().equals(isinstance(op, ast.And)), after)
                f.jump(after, then=after)
                return result.get()
            case ast.Call(ast.Name("len"), [array]):
                return self.value(array).shape[0]
            case ast.Call(ast.Name("min" | "max" as name), [first, second]):
                x, y = _promoted(self.value(first), self.value(second))
                return f.select(y < x if name == "min" else y > x, y, x)
            case ast.Call(ast.Name(name), args, []):
                callee = _Inliner(f, inspect.unwrap(self.lookup(name)), self.errors, self.out_of_range)
                return callee.inline(list(map(self.value, args)))
        raise SyntaxError(f"native code cannot compute {ast.unparse(node)}")

    def truth(self, node: ast.expr) -> Value:
        return self.value(node).differs(0)

    def lookup(self, name: str) -> Any:
        return eval(name, self.function.__globals__)

    def address(self, array: _Array, index: ast.expr) -> Value:
        found, address = self.value(index), array.data
        places = found if isinstance(found, list) else [found]
        for place, size, stride in zip(places, array.shape, array.strides, strict=True):
            self.f.jump_unless(place.is_index_of(size), self.out_of_range)
            address += place * stride
        return address


def _promoted(*xs: Value) -> list[Value]:
    widest = Type(max(WORD.element, *(x.type.element for x in xs), key=_BY_WIDTH.index))
    return [_converted(x, widest) for x in xs]


def _converted(x: Value, type: Type, is_signed: bool = False) -> Value:
    """Integers wrap. A float only widens."""
    if x.type == type:
        return x
    if type.is_float:
        return x.convert("fpext" if x.type.is_float else "sitofp", type.element)
    is_narrower = int(type.element[1:]) < int(x.type.element[1:])
    return x.convert("trunc" if is_narrower else "sext" if is_signed else "zext", type.element)
