"""`pgitool sample`: folders of shapes to a store of points."""

import os
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pgitool.errors import PgiError, ShapeError
from pgitool.files import Files, as_paths
from pgitool.io.read import READERS, content_hash
from pgitool.pipeline.plan import Plan, Source, spread
from pgitool.pipeline.runners.base import Runner, Workspace
from pgitool.pipeline.runners.cluster import connect
from pgitool.pipeline.runners.processes import Processes
from pgitool.pipeline.sample_job import SampleJob
from pgitool.pipeline.sources.folders import discover, read_labels
from pgitool.report import Progress, log, silent
from pgitool.settings import AXES, Sampling, check_choice
from pgitool.store.location import URL, Location, Named, locate
from pgitool.store.writing import building, save_header
from pgitool.threads import worker_count


@dataclass(frozen=True)
class SampleReport:
    """Counts of shapes. The first four add up to the shapes found."""

    sampled: int
    unchanged: int
    relabelled: int
    failed: list[str]  # one message a shape, naming its file and the cause
    removed: int
    with_parts: int  # of those in the store
    classes: list[str]
    passed_over: dict[str, int]  # files that are not shapes, by kind


def sample(
    sources: Files,
    store: Named,
    *,
    points: int = 1024,
    method: str = "poisson",
    draws: int = 1,
    seed: int = 0,
    up: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> SampleReport:
    """Sample the shapes in `sources` into `store`, or bring a store up to date with them.

    A bad file stops nothing: it is recorded in the store and listed in the report's `failed`.
    `store` is a folder or `s3://bucket/prefix`. With `scheduler`, that Dask cluster does the work.
    """
    sampling, workers = Sampling(points, method, draws, seed), worker_count(workers)
    if up is not None:
        check_choice("up axis", up, AXES)
    path = locate(store)

    with ExitStack() as stack:
        runner = stack.enter_context(connect(scheduler, Processes(workers)))
        found = _find(as_paths(sources), up, None if labels is None else Path(labels))
        if scheduler:
            runner.check(partial(_require_files, _probes(found)))
        records = [source.record(path) for source in found]
        folder, header = stack.enter_context(building(path, sampling, records, overwrite))
        results = _update(folder, header, found, runner, progress)
        counts = sum((counted for counted, _ in results), Counter[str]())
        failed = [message for _, messages in results for message in messages]
        if folder != path and not counts["sampled"] + counts["unchanged"] + counts["relabelled"]:
            raise PgiError(f"no file could be read, so {path} is kept as it was. The first: {failed[0]}")

    return SampleReport(
        sampled=counts["sampled"],
        unchanged=counts["unchanged"],
        relabelled=counts["relabelled"],
        failed=failed,
        removed=counts["removed"],
        with_parts=counts["with parts"],
        classes=header["classes"],
        passed_over=dict(sum((source.listing.passed_over for source in found), Counter[str]())),
    )


def _update(
    folder: Location, header: dict[str, Any], found: list[Source], runner: Runner, progress: Progress
) -> list[tuple[Counter[str], list[str]]]:
    """Bring every shard up to date."""
    before = save_header(folder, header)
    with runner.admitted(folder):
        plan = Plan(before, found, header)
        opened = save_header(folder, header)
        if others := len(header["sources"]) - len(found):
            gone = sum(not opened.source_path(n).exists() for n in range(len(header["sources"])))
            log.info(
                "Keeping the shapes of %d other sources in the store, %d of which are gone", others, gone
            )
        with progress("Sampling", plan.total, "shapes") as advance:
            return list(runner.run(Workspace(opened), map(SampleJob, plan.orders()), advance))


def _probes(sources: list[Source]) -> list[tuple[Path, int, str]]:
    """A few of the shapes, each with its hash."""
    probes = []
    for source in spread(sources):
        for entry in spread(source.listing.entries):
            file = source.listing.root.absolute() / entry.name
            with suppress(ShapeError):
                probes.append((file, entry.item, content_hash(file, entry.item)))
    return probes


def _require_files(probes: list[tuple[Path, int, str]]) -> None:
    for file, item, content in probes:
        with suppress(ShapeError):
            if content_hash(file, item) == content:
                continue
        raise PgiError(f"it does not see {file} as this machine does; give it the sources at the same path")


def _find(paths: list[Path], up: str | None, labels: Path | None) -> list[Source]:
    if not paths:
        raise PgiError("name at least one folder or file of shapes")
    table = None if labels is None else read_labels(labels)
    sources: dict[Path, Source] = {}
    for path in paths:
        if URL.match(str(path)):  # it is not repeated, since it may hold a secret
            raise PgiError("only the store may be a URL; download the shapes, or mount their bucket")
        if not path.exists():
            raise PgiError(f"{path} does not exist; name a folder of shapes, or a shape's file")
        source = Source(path, discover(path, table), up, labels)
        if not source.listing.entries:
            raise PgiError(f"no shapes in {path}; name a folder with files that end in {', '.join(READERS)}")
        sources[path.resolve()] = source
    for real, source in sources.items():
        if outer := next((parent for parent in real.parents if parent in sources), None):
            raise PgiError(f"{source.path} lies inside {sources[outer].path}; name only one of them")
    if table is not None:
        unused = set(table).difference(*(source.listing.labelled for source in sources.values()))
        if len(unused) == len(table):
            example = next(iter(sources.values())).listing.entries[0].name
            raise PgiError(f"no name in {labels} matches a file; write names like {example}")
        if unused:
            log.warning("%d names in %s match no file, such as %s", len(unused), labels, min(unused))
    return list(sources.values())
