"""A program as text, in which parameters and instructions carry the names that the graph gave them."""

import codecs
import fnmatch
import functools
import re
from collections.abc import Sequence

import jax

from tf2xla_py.errors import InvalidArgumentError, require, suggestion
from tf2xla_py.inspection import STAGES, stablehlo
from tf2xla_py.inspection.lowering import lowering_for
from tf2xla_py.inspection.translation import Translation
from tf2xla_py.jaxprs.unstable import Var
from tf2xla_py.jaxprs.unstable import hlo as xla
from tf2xla_py.runtime.program import spec_of
from tf2xla_py.translator.values import SMALL

_STRING = r'"((?:[^"\\]|\\.)*)"'
_METADATA = re.compile(rf', metadata=\{{(?:op_type="[^"]*" ?)?(?:op_name={_STRING})?(?:[^}}"]|"[^"]*")*\}}')
_HLO_NODE = re.compile(rf'op_type="[^"]*" op_name={_STRING}')
_STABLEHLO_NODE = re.compile(rf" loc\({_STRING}\)$")
_TRACEBACKS = re.compile(r"(?ms)^FileNames\n.*?^StackFrames\n.*?\n\n+")
_LONG_CONSTANT = re.compile(r" constant\(\{[^\n]{1000,}?\}\)")
_PARAMETER = re.compile(r"\bargs_(\d+)_\.\d+")
_PARAMETER_SCOPE = re.compile(r"args\[(\d+)\]")


def text(translation: Translation, stage: str, platform: str | None, node: str | None) -> str:
    require(stage in STAGES, f"stage must be one of {STAGES}, got {stage!r}")
    require(node is None or stage != "optimized_hlo_dot", "node selects lines, so it needs a stage of text")
    symbols = [size for leaf in translation.leaves for size in leaf.shape if not isinstance(size, int)]
    require(
        stage == "stablehlo" or not symbols,
        f"HLO needs sizes, not the symbols {symbols}; those work at the stage 'stablehlo' and in exports",
    )
    platform = platform or jax.export.default_export_platform()
    with lowering_for([platform]):
        whole = (
            _optimized(translation, platform)
            if "optimized" in stage
            else _translated(translation, stage, platform)
        )
    if stage == "optimized_hlo_dot":
        return _dot(whole)
    return whole if node is None else _only(whole, node)


def node_of(line: str) -> str | None:
    """The name of the node that a line of HLO or StableHLO came from, if it came from one."""
    if match := _HLO_NODE.search(line):
        return _unescape(match[1])
    if match := _STABLEHLO_NODE.search(line):  # MLIR writes a byte as \XX.
        return _unescape(
            re.sub(r"\\(\\|[0-9A-F]{2})", lambda m: m[0] if m[1] == "\\" else rf"\x{m[1]}", match[1])
        )
    return None


def _translated(translation: Translation, stage: str, platform: str) -> str:
    state = {*translation.variables, *translation.rng}
    weights = [var for var in translation.used if var in state or translation.values[var].size > SMALL]
    parameters = [
        var for var in dict.fromkeys([*translation.inputs, *weights]) if var not in translation.baked
    ]
    traced = jax.jit(translation.function(parameters, transformable=False), keep_unused=True).trace(
        *[spec_of(translation.values[var]) for var in parameters]
    )
    lowered = traced.lower(lowering_platforms=(platform,))
    if stage == "hlo":
        return _relabel(lowered.as_text("hlo", debug_info=True), translation, parameters)
    module = lowered.compiler_ir()
    stablehlo.relabel(module, translation.scopes)
    stablehlo.name_ends(
        module, [translation.names[var] for var in parameters], [k for k, _ in translation.results]
    )
    return stablehlo.text(module, elide_above=SMALL)


def _optimized(translation: Translation, platform: str) -> str:
    present = jax.export.default_export_platform()
    require(
        platform == present,
        f"Optimized HLO comes from the device's compiler, and JAX runs on {present} here, not on {platform}. "
        "The stages 'hlo' and 'stablehlo' need no device",
    )
    executable = translation.program.executable
    compiled = executable.lower(translation.leaves).compile()
    return _relabel(compiled.as_text() or "", translation, executable.parameters(translation.leaves))


def _relabel(text: str, translation: Translation, parameters: Sequence[Var]) -> str:
    """Puts the graph's names in place of JAX's. What tuning made from the weights has none."""
    names = [translation.names.get(var, "precomputed") for var in parameters]
    identifiers = [re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII) for name in names]

    @functools.cache
    def metadata(scope: str) -> str:
        if parameter := _PARAMETER_SCOPE.fullmatch(scope):
            return f', metadata={{op_name="{_escape(names[int(parameter[1])])}"}}'
        # An instruction that XLA made out of several lists their scopes.
        if found := translation.scopes.find(_unescape(scope).partition(";")[0]):
            return f', metadata={{op_type="{_escape(found[1].op)}" op_name="{_escape(found[0])}"}}'
        return ""

    text = _LONG_CONSTANT.sub(" constant({...})", _TRACEBACKS.sub("", text, count=1))
    text = _PARAMETER.sub(lambda match: f"{identifiers[int(match[1])]}.arg{match[1]}", text)
    return _METADATA.sub(lambda match: metadata(match[1] or ""), text).rstrip() + "\n"


def _escape(name: str) -> str:
    """Writes a name as XLA does, with an octal escape for each byte that is not plain ASCII."""
    data = name.encode("utf-8", "surrogateescape")
    return re.sub(rb"[^ !#-\[\]-~]", lambda match: rb"\%03o" % match[0][0], data).decode()


def _unescape(string: str) -> str:
    if "\\" not in string:
        return string
    return codecs.decode(string, "unicode_escape").encode("latin-1").decode("utf-8", "replace")


def _dot(text: str) -> str:
    """XLA's numbers for the boxes, and its style sheet, which fetches a font, change from run to run."""
    numbers: dict[str, int] = {}
    graph = xla.hlo_module_to_dot_graph(xla.hlo_module_from_text(text))
    graph = re.sub(r"(?ms)^// DOT graphs accept.*?^>\n", "", graph, count=1)
    return re.sub(
        r"(?m)(?:^|(?<=-> )|(?<=cluster_))\d{6,}\b",
        lambda match: str(numbers.setdefault(match[0], len(numbers))),
        graph,
    )


def _only(text: str, pattern: str) -> str:
    try:
        # No regular expression starts with a star.
        wanted = re.compile(fnmatch.translate(pattern) if pattern.startswith("*") else pattern)
    except re.error as error:
        raise InvalidArgumentError(f"node must be a regular expression, got {pattern!r}: {error}") from None
    named = [(name, line) for line in text.splitlines(keepends=True) if (name := node_of(line))]
    if lines := [line for name, line in named if wanted.search(name)]:
        return "".join(lines)
    raise InvalidArgumentError(
        f"No instruction comes from a node that matches {pattern!r}{suggestion(pattern, dict(named))}. "
        "A node that is settled at compile time, or that passes its input on, leaves none"
    )
