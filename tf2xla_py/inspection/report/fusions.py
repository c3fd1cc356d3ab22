"""Reads from optimized HLO which nodes each of XLA's kernels computes."""

import re
from typing import NamedTuple

from tf2xla_py.inspection.hlo import node_of

_COMPUTATION = re.compile(r"(?ms)^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}$")
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%(\S+) = .*? ([a-z][\w-]*)\(")
_INLINE = re.compile(r"\b(?:calls|to_apply|select|scatter)=%([\w.-]+)")
_FREE = frozenset({"bitcast", "constant", "get-tuple-element", "parameter", "tuple"})


class Line(NamedTuple):
    text: str
    node: str | None


class Kernel(NamedTuple):
    """A fusion with the lines inside it, or an instruction that runs alone."""

    name: str
    opcode: str
    lines: list[Line]


def read_line(line: str) -> Line:
    return Line(re.sub(r', metadata=\{(?:[^}"]|"[^"]*")*\}', "", line).strip(), node_of(line))


def kernels(text: str) -> list[Kernel]:
    computations = {
        name: list(map(read_line, body.splitlines())) for name, body in _COMPUTATION.findall(text)
    }
    instructions = [
        (computation, match[1], match[2], line)
        for computation, lines in computations.items()
        for line in lines
        if (match := _INSTRUCTION.match(line.text))
    ]
    inline = {
        name for *_, opcode, line in instructions if opcode != "call" for name in _INLINE.findall(line.text)
    }

    def inside(line: Line) -> list[Line]:
        called = re.search(r" fusion\(.*\bcalls=%([\w.-]+)", line.text)
        return [x for inner in computations[called[1]] for x in [*inside(inner), inner]] if called else []

    return [
        Kernel(name, opcode, inside(line) or [line])
        for computation, name, opcode, line in instructions
        if computation not in inline and opcode not in _FREE
    ]
