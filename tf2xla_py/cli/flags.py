"""The commands and their flags."""

import argparse
import ast
import contextlib
import functools
import json
import math
import re
from pathlib import Path

from absl.flags import argparse_flags

from tf2xla_py import __version__
from tf2xla_py.backends import PRECISIONS
from tf2xla_py.inspection import EXPORT_SUFFIXES, PLATFORMS, STAGES


def parser() -> argparse.ArgumentParser:
    top = argparse_flags.ArgumentParser(
        prog="tf2xla",
        description="Runs, inspects and exports TensorFlow models with XLA, with no TensorFlow installed.",
        epilog="`tf2xla COMMAND --help` lists a command's flags.",
    )
    top.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, out: str, **options: object) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        _add_model_flags(sub)
        sub.add_argument("--out", metavar="FILE", help=out, **{"type": Path, **options})
        return sub

    to_file = "write the text to a file"
    show = command("show", "list a model's signatures, inputs, outputs, variables, ops and plan", to_file)
    show.add_argument("--nodes", metavar="REGEX", help="list instead the nodes in whose names this is found")

    run = command(
        "run", "run a model", "save the results by name in an .npz or .json file, or one in an .npy"
    )
    run.add_argument(
        "--batch-size", type=_positive, metavar="N", help="read and run this many rows at a time"
    )

    hlo = command("hlo", "print a model's HLO", to_file)
    hlo.add_argument("--stage", choices=STAGES, default="hlo", help="default: hlo")
    hlo.add_argument("--platform", choices=PLATFORMS, help="default: this machine's")
    hlo.add_argument("--node", metavar="PATTERN", help="only the nodes that this regular expression finds")
    hlo.add_argument("--region", type=int, metavar="N", help="only this region of a model with host steps")

    export = command(
        "export",
        "write a model, weights included, for other processes and compilers",
        ".mlir for StableHLO text, .mlirbc for a portable artifact, .jax for a jax.export.Exported",
        type=_export_file,
        required=True,
    )
    export.add_argument(
        "--platform",
        "--platforms",
        action="extend",
        type=_platforms,
        metavar="NAME",
        help=f"any of {','.join(PLATFORMS)}; default: this machine's",
    )
    export.add_argument("--region", type=int, metavar="N", help="a region, by the number that hlo gives it")

    report = command(
        "report", "write a page that shows a model's graph, HLO and costs", "an .html file", required=True
    )
    report.add_argument("--profile", action="store_true", help="run the model, and time each node and fusion")

    verify = command("verify", "compare a model's results with TensorFlow's, if that is installed", to_file)
    verify.add_argument(
        "--tolerance",
        type=_tolerance,
        help="the error allowed, relative to a tensor's largest value; default: by its type and --precision",
    )

    commands.add_parser("ops", help="list the ops that translate").set_defaults(out=None)
    return top


def _add_model_flags(sub: argparse.ArgumentParser) -> None:
    add = sub.add_argument
    add("model", metavar="MODEL", help="a SavedModel folder, a .pb or .pbtxt graph, or a .meta file")
    add("--signature", metavar="KEY", help="default: serving_default, or the only one")
    add("--function", metavar="NAME", help="a saved function; default: __call__, if there is no signature")
    add(
        "--arguments",
        action="extend",
        type=_arguments,
        metavar="NAME=VALUE",
        help="picks one of the function's traces, as in training=True; or a JSON object of several",
    )
    add("--tags", metavar="TAG,TAG", help="picks one of a SavedModel's meta graphs")
    add(
        "--checkpoint",
        metavar="PREFIX",
        help="take the variables from here, or from an .npz or a .safetensors file",
    )
    add(
        "--input",
        action="append",
        default=[],
        metavar="NAME=FILE.npy",
        help="the value of an input, or of any tensor, which cuts the graph there. It may also be JSON "
        "such as [[1,2]], an image or a folder of them. An .npz or .json file with no NAME= gives several",
    )
    add("--resize", type=_size, metavar="HEIGHT,WIDTH", help="stretch images to this size")
    add(
        "--pixel-range",
        type=_range,
        metavar="LOW,HIGH",
        help="scale images, as in --pixel-range=-1,1; default: 0,255",
    )
    for kind, metavar, meaning in [
        ("text", "NAME=TEXT", "a string for an input; repeat it to make a batch"),
        ("bytes", "NAME=FILE", "the same, with all of a file's bytes, such as a JPEG or a tf.Example"),
        ("lines", "NAME=FILE", "the same, with one string for each line of a file"),
    ]:
        parse = functools.partial(_strings, kind)
        add(
            f"--{kind}",
            dest="strings",
            action="append",
            default=[],
            type=parse,
            metavar=metavar,
            help=meaning,
        )
    add(
        "--shape",
        action="append",
        default=[],
        type=_assignment,
        metavar="NAME=1,224,224,3",
        help="only its shape; for export, a size may be a symbol such as b",
    )
    add("--output", action="append", metavar="NAME", help="an output to keep, or any tensor")
    add("--seed", type=int, metavar="N", help="for random inputs and random ops")
    add("--precision", choices=PRECISIONS, default="float32", help="of matmuls and convolutions")
    add("--no-checks", dest="checks", action="store_false", help="drop the run-time checks")
    add("--no-tune", dest="tune", action="store_false", help="run the direct translation")


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected an input's name, '=' and a value, got {text!r}")
    return name, value


def _arguments(text: str) -> list[tuple[str, object]]:
    if text.startswith("{") and isinstance(values := _literal(text), dict):
        return list(values.items())
    name, equals, value = text.partition("=")
    if not (name.isidentifier() and equals):
        raise argparse.ArgumentTypeError(f"expected a name, '=' and a value, or a JSON object, got {text!r}")
    return [(name, _literal(value))]


def _literal(text: str) -> object:
    """A value as JSON or Python spells it. Anything else is a string."""
    for parse in json.loads, ast.literal_eval:
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(text)
    return text


def _strings(kind: str, text: str) -> tuple[str, str, str]:
    return kind, *_assignment(text)


def _export_file(text: str) -> Path:
    if Path(text).suffix.lower() not in EXPORT_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text!r} must end in one of {', '.join(EXPORT_SUFFIXES)}")
    return Path(text)


def _platforms(text: str) -> list[str]:
    if not set(names := text.split(",")) <= set(PLATFORMS):
        raise argparse.ArgumentTypeError(f"expected some of {','.join(PLATFORMS)}, got {text!r}")
    return names


def _positive(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and 0 < int(text[:11]) < 2**31):
        raise argparse.ArgumentTypeError(f"expected a whole number, 1 or more, got {text!r}")
    return int(text)


def _size(text: str) -> tuple[int, ...]:
    if len(sizes := re.split("[,x]", text)) > 2:
        raise argparse.ArgumentTypeError(f"expected a height and a width, such as 224,224, got {text!r}")
    return _positive(sizes[0].strip()), _positive(sizes[-1].strip())


def _range(text: str) -> tuple[float, float]:
    with contextlib.suppress(ValueError):
        low, high = map(float, text.split(","))
        if math.isfinite(high - low):
            return low, high
    raise argparse.ArgumentTypeError(f"expected two numbers, such as 0,1, got {text!r}")


def _tolerance(text: str) -> float:
    try:
        if (number := float(text)) >= 0:
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number, 0 or more, got {text!r}")
