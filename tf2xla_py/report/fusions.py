"""Reads from optimized HLO which nodes each of XLA's kernels computes."""

import re
from typing import NamedTuple

from tf2xla_py.inspection.hlo import node_of

_COMPUTATION = re.compile(r"(?ms)^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}$")
_INSTRUCTION = re.compile(r"(?m)^ +(?:ROOT )?%(\S+) = .*? ([a-z][\w-]*)\(.*")
_METADATA = re.compile(r', metadata=\{(?:[^}"]|"(?:[^"\\]|\\.)*")*\}')
_CALLEE = re.compile(r"\b(?:calls|to_apply|select|scatter)=%([\w.-]+)")
_SETTINGS = re.compile(r", (?:operand_layout_constraints|backend_config)=.*")
_FREE = frozenset({"bitcast", "constant", "get-tuple-element", "parameter", "tuple"})


class Instruction(NamedTuple):
    name: str
    opcode: str
    text: str
    node: str | None
    """None also if the instruction does no work, such as the bitcast of an earlier node's result."""


def without_metadata(line: str) -> str:
    return _METADATA.sub("", line).strip()


def kernels(text: str) -> list[tuple[Instruction, list[Instruction]]]:
    """Each fusion with the instructions in it, and each instruction that runs alone with itself."""
    computations = {
        name: list(map(_read, _INSTRUCTION.finditer(body))) for name, body in _COMPUTATION.findall(text)
    }
    callers = [x for instructions in computations.values() for x in instructions if x.opcode != "call"]
    inline = {name for x in callers for name in _CALLEE.findall(x.text)}

    def parts(outer: Instruction) -> list[Instruction]:
        if outer.opcode != "fusion":
            return [outer]
        inner = [part for x in computations[_CALLEE.findall(outer.text)[0]] for part in parts(x)]
        return inner if any(x.node for x in inner) else [x._replace(node=outer.node) for x in inner]

    launched = [x for name, instructions in computations.items() if name not in inline for x in instructions]
    return [(x, parts(x)) for x in launched if x.opcode not in _FREE]


def _read(match: re.Match[str]) -> Instruction:
    line, name, opcode = match[0], match[1], match[2]
    return Instruction(
        name, opcode, _SETTINGS.sub("", without_metadata(line)), None if opcode in _FREE else node_of(line)
    )
