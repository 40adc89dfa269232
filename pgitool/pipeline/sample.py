"""`pgitool sample`: folders of shapes to a store of points."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pgitool.errors import PgiError
from pgitool.files import Files, as_paths
from pgitool.io.folders import discover, read_labels
from pgitool.io.read import READERS
from pgitool.pipeline.jobs import run_jobs, worker_count
from pgitool.pipeline.plan import Source, make_plan
from pgitool.pipeline.sample_job import SampleJob
from pgitool.report import Progress, log, silent
from pgitool.settings import AXES, Sampling, check_choice
from pgitool.store.writing import building, save_header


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
    store: str | os.PathLike[str],
    *,
    points: int = 1024,
    method: str = "poisson",
    draws: int = 1,
    seed: int = 0,
    up: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    progress: Progress = silent,
) -> SampleReport:
    """Sample the shapes in `sources` into `store`, or bring a store up to date with them.

    A bad file stops nothing: it is recorded in the store and listed in the report's `failed`.
    """
    sampling, workers = Sampling(points, method, draws, seed), worker_count(workers)
    if up is not None:
        check_choice("up axis", up, AXES)
    found = _find(as_paths(sources), up, None if labels is None else Path(labels))

    records = [source.record(Path(store)) for source in found]
    with building(Path(store), sampling, records, overwrite) as (folder, header):
        plan = make_plan(save_header(folder, header), found, header)
        opened = save_header(folder, header)
        if others := len(header["sources"]) - len(plan.sources):
            gone = sum(not opened.source_path(n).exists() for n in range(len(header["sources"])))
            log.info(
                "Keeping the shapes of %d other sources in the store, %d of which are gone", others, gone
            )
        jobs = (SampleJob(opened, plan, shard) for shard in opened.shapes.shards)
        with progress("Sampling", len(plan.wanted), "shapes") as advance:
            results = run_jobs(jobs, workers, advance)
        counts = sum((counted for counted, _ in results), Counter[str]())
        failed = [message for _, messages in results for message in messages]
        if folder != Path(store) and not counts["sampled"] + counts["unchanged"] + counts["relabelled"]:
            raise PgiError(f"no file could be read, so {store} is kept as it was. The first: {failed[0]}")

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


def _find(paths: list[Path], up: str | None, labels: Path | None) -> list[Source]:
    if not paths:
        raise PgiError("name at least one folder or file of shapes")
    table = None if labels is None else read_labels(labels)
    sources: dict[Path, Source] = {}
    for path in paths:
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
