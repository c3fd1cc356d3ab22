"""Times a real call with XLA's profiler: each of its kernels, and each node on the host."""

import collections
import contextlib
import functools
import itertools
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax

from tf2xla_py.errors import Error, require
from tf2xla_py.model import Model
from tf2xla_py.registry import Value
from tf2xla_py.report.call import Watcher
from tf2xla_py.report.entries import Entries, Entry
from tf2xla_py.runtime.region import Region

_MAX_CALLS = 20
_ENOUGH_SECONDS = 0.5
_MARK = "tf2xla "


class Part(NamedTuple):
    """A kernel of a region, or with no `kernel` the time that the region spends around them."""

    region: Region
    caller: Entry | None
    kernel: str | None = None


class Profile(NamedTuple):
    """The medians of several calls."""

    call: float
    """The seconds that it takes with no profiler."""
    seconds: dict[Any, float]
    """Under the profiler, by `Part` or by the `Entry` of a node on the host."""


class _Span(NamedTuple):
    start: float
    end: float
    subject: Any
    """What was marked, or the name of a kernel."""


def measure(model: Model, feeds: Any, entries: Entries) -> Profile:
    """It changes no state."""
    has_shapes = any(isinstance(x, jax.ShapeDtypeStruct) for x in model.arguments(feeds))
    require(not has_shapes, "To profile a call, give arrays and not only shapes")
    model.dry_run(feeds)
    times: list[float] = []
    while len(times) < _MAX_CALLS and sum(times) < _ENOUGH_SECONDS:
        start = time.perf_counter()
        model.dry_run(feeds)
        times.append(time.perf_counter() - start)

    runner, subjects = model.runner, dict[Hashable, int]()
    whole = Part(runner.whole, None) if runner.plan.steps == [runner.whole] else None

    def mark(subject: Hashable) -> Any:
        return jax.profiler.TraceAnnotation(f"{_MARK}{subjects.setdefault(subject, len(subjects))}")

    def calls() -> None:
        for _ in times:
            with mark(whole):
                model.dry_run(feeds, functools.partial(_Timer, mark, runner.plan, entries))

    spans = sorted(_spans(_profiled(calls), subjects), key=lambda span: (span.start, -span.end))
    starts = [position for position, span in enumerate(spans) if span.subject == whole]
    found = [_self_times(spans[a:b]) for a, b in itertools.pairwise([*starts, len(spans)])]
    seconds = {x: statistics.median(call.get(x, 0) for call in found) for x in set().union(*found) - {None}}
    return Profile(statistics.median(times), seconds | _less_watching(seconds))


def _less_watching(seconds: dict[Any, float]) -> dict[Entry, float]:
    """A plan does not step through its host nodes. Each step costs as much as that of an idle node."""
    steps = {x: time / x.host_runs for x, time in seconds.items() if isinstance(x, Entry) and x.host_runs}
    idle = statistics.median([time for x, time in steps.items() if not x.is_drawn] or [0])
    return {x: max(0, time - idle) * x.host_runs * (x.is_drawn and not x.bodies) for x, time in steps.items()}


class _Timer(Watcher):
    def __init__(self, mark: Callable[[Hashable], Any], *args: Any) -> None:
        super().__init__(*args)
        self._mark = mark

    def run_region(self, region: Region, args: list[Value]) -> list[Value]:
        with self._mark(Part(region, self.caller)):
            return jax.block_until_ready(super().run_region(region, args))

    def visiting(self, entry: Entry) -> contextlib.AbstractContextManager[Any]:
        return self._mark(entry)


def _profiled(work: Callable[[], None]) -> Any:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        try:
            jax.profiler.start_trace(folder, profiler_options=options)
        except RuntimeError as error:
            raise Error(f"The profiler does not start: {error}") from None
        try:
            work()
        finally:
            jax.profiler.stop_trace()
        return jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))


def _spans(data: Any, subjects: Iterable[Hashable]) -> Iterator[_Span]:
    """A kernel that runs on several threads has a second event for its end."""
    marked, kernels, ends = list(subjects), [], {}
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        for event in (event for plane in data.planes for line in plane.lines for event in line.events):
            if event.name.startswith(_MARK):
                yield _Span(event.start_ns, event.end_ns, marked[int(event.name.removeprefix(_MARK))])
            elif "hlo_op" in (stats := dict(event.stats)):
                kernels.append((stats.get("_p"), _Span(event.start_ns, event.end_ns, stats["hlo_op"])))
            elif event.name.startswith("end: ") and "_c" in stats:
                ends[stats["_c"]] = event.start_ns
    yield from (span._replace(end=max(span.end, ends.get(link, 0))) for link, span in kernels)


def _self_times(spans: Iterable[_Span]) -> dict[Any, float]:
    """Each instant counts once, for what began last: a loop keeps only the time between its kernels."""
    seconds = collections.defaultdict[Any, float](float)
    running: list[_Span] = []
    now = 0.0

    def advance(until: float) -> None:
        nonlocal now
        while running and now < until:
            stop = max(now, min(running[-1].end, until))
            seconds[running[-1].subject] += (stop - now) / 1e9
            if running[-1].end <= (now := stop):
                running.pop()
        now = until

    for span in spans:
        advance(span.start)
        if isinstance(span.subject, str):
            around = next((x.subject for x in reversed(running) if isinstance(x.subject, Part)), None)
            if around is None:  # A host node has compiled it, and keeps its time.
                continue
            span = span._replace(subject=around._replace(kernel=span.subject))
        running.append(span)
    advance(float("inf"))
    return dict(seconds)
