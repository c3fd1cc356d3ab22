"""One function for each command."""

import argparse
import contextlib
import functools
import math
import sys

from tf2xla_py.api import Model, supported_ops
from tf2xla_py.cli import batches, files, results, show, terminal
from tf2xla_py.cli.request import STRING_FLAGS, Request
from tf2xla_py.cli.results import Result
from tf2xla_py.cli.terminal import printable, progress, table
from tf2xla_py.errors import DynamicShapeError, InvalidArgumentError, UnsupportedOpError
from tf2xla_py.formats.files import replacing
from tf2xla_py.graph import TensorSpec
from tf2xla_py.translator.state import OK


def execute(args: argparse.Namespace) -> int:
    if args.command == "ops":
        print(*supported_ops(), sep="\n")
        return 0
    if args.out:
        files.check_writable(args.out)
        files.check_format(args.out, args.command)
    with contextlib.ExitStack() as open_files:
        return _execute(Request(args, open_files), args)


def _execute(request: Request, args: argparse.Namespace) -> int:
    try:
        return _COMMANDS[args.command](request, args) or 0
    except InvalidArgumentError as error:
        if not (request.sampled and error.node):
            raise
        advice = f"Sample text will not do for this model. Give {request.sampled[0]!r} {STRING_FLAGS}."
        raise InvalidArgumentError(f"{error}\n{advice}") from None


def _show(request: Request, args: argparse.Namespace) -> None:
    _emit("\n".join(show.sections(request)) if args.nodes is None else show.nodes(request), args)


def _run(request: Request, args: argparse.Namespace) -> None:
    if args.batch_size:
        found = batches.run(request, args.batch_size)
    else:
        feeds = request.arrays
        with progress("compiling and running"):
            found = {name: Result.of(x) for name, x in request.model(feeds).items()}
    if args.out:
        results.write(args.out, found)
    for name, result in found.items():
        print(f"{printable(name)}: {TensorSpec.of(result)}")
        if not args.out:
            print(result)


def _hlo(request: Request, args: argparse.Namespace) -> None:
    feeds, text = request.shapes, None
    with progress("compiling" if "optimized" in args.stage else "lowering"):
        if args.region is None:
            try:
                text = request.model.hlo(feeds, args.stage, args.platform, args.node)
            except DynamicShapeError:
                if not all(isinstance(size, int) for feed in feeds.values() for size in feed.shape):
                    raise
        text = text or _hlo_of_regions(request.regions(), args)
    if sys.stdout.isatty() and not args.out and args.stage != "optimized_hlo_dot":
        terminal.print_in_colour(text)
    else:
        _emit(text, args)


def _hlo_of_regions(regions: dict[int, Model], args: argparse.Namespace) -> str:
    """With --node, of those that have such a node."""
    texts, refusals = [], []
    for number, region in regions.items():
        try:
            text = region.hlo(None, args.stage, args.platform, args.node)
            texts.append(f"{_heading(number, region)}\n{text}")
        except InvalidArgumentError as error:
            refusals.append(error)
    if refusals and not (texts and args.node):
        raise refusals[0]
    return "\n".join(texts) or "// No region: all of this call runs on the host.\n"


def _heading(number: int, region: Model) -> str:
    def largest(specs: dict[str, TensorSpec]) -> str:
        ends = [f"{name} {spec}" for name, spec in sorted(specs.items(), key=lambda x: -_size(x[1]))]
        return ", ".join([*ends[:1], f"{len(ends) - 1} more"] if len(ends) > 2 else ends)

    return printable(f"// Region {number}: ({largest(region.inputs)}) -> ({largest(region.outputs)})")


def _size(spec: TensorSpec) -> int:
    return math.prod(size or 0 for size in spec.shape or ())


def _export(request: Request, args: argparse.Namespace) -> None:
    model, feeds = request.model, request.shapes
    suffix, why_no_gradient = args.out.suffix.lower(), None
    with progress("exporting"):
        if args.region is not None:
            model, feeds = request.regions()[args.region], {}
        exported = model.export(feeds, args.platform)
        try:
            data = exported.serialize(vjp_order=1) if suffix == ".jax" else exported.mlir_module_serialized
        except UnsupportedOpError as error:
            data, why_no_gradient = exported.serialize(), str(error)
        with replacing(args.out) as file:
            file.write(exported.text().encode() if suffix == ".mlir" else data)
    if why_no_gradient:
        terminal.note(f"the file has only the forward pass. {why_no_gradient}")

    print(table("Arguments", zip(exported.arguments, [aval.str_short() for aval in exported.in_avals])))
    print(table("Results", zip(exported.results, [aval.str_short() for aval in exported.out_avals])))
    if baked := [(name,) for name in feeds or model.inputs if name not in exported.arguments]:
        print(table("Baked in, as their values were needed at compile time", baked))
    if exported.failures:
        print(table("Status codes", [(int(OK), "success"), *exported.failures.items()]))
    if len(exported.platforms) > 1 and suffix != ".jax":
        print(f"Before these arguments, main takes an index into {list(exported.platforms)}.")
    print(f"Wrote {printable(str(args.out))} for {', '.join(exported.platforms)}.")


def _report(request: Request, args: argparse.Namespace) -> None:
    from tf2xla_py.report import page

    model = request.model
    draw = functools.partial(page, model, title=args.model, profile=args.profile)
    with progress("compiling and drawing"):
        html = draw(request.arrays) if args.profile else request.on_shapes_or_data(draw)
    _emit(html, args)
    print(f"Wrote {printable(str(args.out))}.")


def _verify(request: Request, args: argparse.Namespace) -> int:
    from tf2xla_py.verify.compare import Verifier

    feeds = request.arrays
    with progress("running both sides"):
        verifier = Verifier(args.model, args.tags, request.graph, request.model, feeds, args.tolerance)
        outputs = verifier.outputs()
    rows = [(name, "ok" if found.agrees else "DIFFERS", found) for name, found in outputs.items()]
    text = table("Outputs, against TensorFlow's", rows)
    agrees, is_reduced = all(found.agrees for found in outputs.values()), args.precision != "float32"
    with progress("comparing each node"):
        overflow = verifier.first_to_overflow() if is_reduced else None
        first = overflow or (None if agrees else verifier.first_to_differ())
    if first:
        title = f"The first node that {'overflows' if overflow else 'differs'}"
        text += "\n" + table(title, [(first[0].name, first[0].op, first[1])])
    elif agrees:
        text += f"\nAll outputs agree{', and no node overflows' * is_reduced}.\n"
    else:
        text += "\nNo node differs once all of them are outputs. Try --no-tune.\n"
    _emit(text, args)
    return 0 if agrees and not first else 1


def _emit(text: str, args: argparse.Namespace) -> None:
    if args.out:
        with replacing(args.out) as file:
            file.write(text.encode("utf-8", "backslashreplace"))
    else:
        sys.stdout.write(text)


_COMMANDS = {"show": _show, "run": _run, "hlo": _hlo, "export": _export, "report": _report, "verify": _verify}
