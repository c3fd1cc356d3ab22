"""What the command prints. Text from a model file never acts as markup or as a terminal's escape code.

rich is imported where it is used, so that `run` does not wait for it.
"""

import contextlib
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 2
_QUIET_SECONDS = 10
_FLAGS = {
    "inputs=": "--input NAME=FILE.npy or --shape NAME=SIZES for each of the inputs",
    "outputs=": "--output NAME for each of the outputs",
    "tags=": "--tags TAG,TAG",
    "checkpoint=": "--checkpoint PREFIX",
    "model.regions(": "`tf2xla hlo` to see the regions, and `tf2xla export --region N` to export one",
}
_HLO_COLOURS = {
    r"\b(?:pred|[a-z]+\d\w*)\[[\d,]*\]|tensor<[^>]*>": "cyan",
    r"(?<= )[a-z][a-z-]*(?=\()|\bstablehlo\.\w+": "bold magenta",
    r"^(?:ENTRY|HloModule)\b|\bROOT\b|\bfunc\.func\b": "bold",
    r", metadata=\{.*\}| loc\([^)]*\)": "dim not bold default",
    r'(?<=op_name=")[^"]*|(?<=loc\(")[^"]*': "green not dim",
}


def printable(text: str, keep: str = "") -> str:
    return re.sub(
        r"[^ -~]", lambda m: m[0] if m[0].isprintable() or m[0] in keep else ascii(m[0])[1:-1], text
    )


def quoted(string: bytes) -> str:
    """As Python writes text, or bytes if it is not UTF-8. Either way, all that is unprintable is escaped."""
    try:
        return repr(string.decode())
    except UnicodeDecodeError:
        return repr(string)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


def note(message: str) -> None:
    print("tf2xla:", printable(message, keep="\n"), file=sys.stderr, flush=True)


def explain(error: Exception) -> str:
    """The library's advice names its keywords, so this adds the flags that stand for them."""
    flags = [flag for keyword, flag in _FLAGS.items() if keyword in str(error)]
    return f"{error}\nHere, use {' and '.join(flags)}." if flags else str(error)


@contextlib.contextmanager
def progress(step: str) -> Iterator[None]:
    """Says what is going on, once it has taken a while."""
    done = threading.Event()

    def report() -> None:
        if done.wait(_PATIENCE_SECONDS):
            return
        if not sys.stderr.isatty():
            return note(f"{step}...")
        from rich.console import Console

        with Console(stderr=True).status(step):
            done.wait()

    thread = threading.Thread(target=report, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def counted(total: int, steps: Iterable[tuple[int, T]]) -> Iterator[T]:
    """Shows how many of the rows are done: as a bar on a terminal, and else in a note now and then."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, done, noted = Console(stderr=True), 0, time.monotonic()
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task("running", total=total)
        for rows, step in steps:
            yield step
            bar.update(task, completed=(done := done + rows))
            if not console.is_terminal and (done == total or time.monotonic() > noted + _QUIET_SECONDS):
                note(f"{done:,} of {count(total, 'row')} done ({done / total:.0%})")
                noted = time.monotonic()


def table(title: str, rows: Iterable[Sequence[object]]) -> str:
    """A title over aligned columns. No line is wrapped or cut, so that a name can be copied."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*[Text(printable(str(cell))) for cell in row])
    lines = Console(width=1 << 20).render_lines(grid, pad=False)
    body = ["  " + "".join(segment.text for segment in line).rstrip() for line in lines]
    return "\n".join([printable(title), *(body if grid.rows else ["  none"])]) + "\n"


def print_in_colour(hlo: str) -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    for line in map(Text, hlo.splitlines()):
        for pattern, style in _HLO_COLOURS.items():
            line.highlight_regex(pattern, style)
        console.print(line)
