"""The commands that make and inspect stores."""

from pathlib import Path
from typing import Any

import click

from pgitool import settings
from pgitool.cli import options
from pgitool.cli.output import print_json, print_table, progress, say, tell
from pgitool.encoders import MODES

NAMES_SHOWN = 10  # of the shapes that one problem affects; --json lists them all


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=options.PATH)
@click.argument("store")
@click.option(
    "--points",
    type=click.IntRange(settings.MIN_POINTS, settings.MAX_POINTS),
    default=1024,
    show_default=True,
    help="Points a shape.",
)
@click.option("--method", type=click.Choice(settings.METHODS), default="poisson", show_default=True)
@click.option(
    "--draws",
    type=click.IntRange(1, settings.MAX_DRAWS),
    default=1,
    show_default=True,
    help="Samplings kept of each training shape.",
)
@click.option("--up", type=click.Choice(settings.AXES), help="The files' up axis.  [default: z; y for glTF]")
@click.option("--labels", type=options.PATH, metavar="FILE.csv", help="Rows of name, class and split.")
@click.option("--skip-bad", is_flag=True, help="Exit with 0 even if some files cannot be read.")
@click.option("--overwrite", is_flag=True, help="Replace STORE, once its successor is whole.")
@options.seed
@options.workers
@options.scheduler
@options.as_json
def sample(sources: tuple[Path, ...], store: str, skip_bad: bool, as_json: bool, **rest: Any) -> None:
    """Sample meshes and clouds into a store of points.

    Labels and splits come from folders, such as chair/train/a.off. Run it again to finish an interrupted
    run, to follow added, changed and removed files, or to mend a damaged store. STORE is a folder or
    s3://bucket/prefix.

    \b
    Example:
      pgitool sample meshes/ out.zarr --points 1024
    """
    from pgitool.memory import SHARD_BLOCK, keep_freed_memory
    from pgitool.pipeline.sample import sample
    from pgitool.store.location import locate

    keep_freed_memory(SHARD_BLOCK)
    report = sample(sources, store, progress=progress, **rest)
    store = str(locate(store))
    if report.passed_over:
        tell(
            "Passed over, as they are not shapes: "
            + ", ".join(f"{count} {kind}" for kind, count in report.passed_over.items())
        )
    for failure in report.failed:
        tell(f"Failed: {failure}")
    if as_json:
        print_json({"store": store, **vars(report)})
    else:
        counts = {name: getattr(report, name) for name in ("sampled", "unchanged", "relabelled", "removed")}
        counts["failed"] = len(report.failed)
        done = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
        expected = report.with_parts or "part labels" in report.passed_over
        parts = f"; {report.with_parts} shapes have part labels" if expected else ""
        say(f"{store}: {done}; {len(report.classes) or 'no'} classes{parts}")
    if report.failed and not skip_bad:
        raise click.ClickException(
            f"{len(report.failed)} of the files failed; mend them and run this again, or add --skip-bad"
        )


@click.command()
@options.store
@click.option(
    "--mode",
    "modes",
    type=click.Choice(list(MODES)),
    multiple=True,
    default=["direct"],
    show_default=True,
    help="May be given more than once.",
)
@click.option(
    "--resolution",
    type=click.IntRange(settings.MIN_RESOLUTION, settings.MAX_RESOLUTION),
    help="Pixels a side.  [default: the fewest that hold the points]",
)
@click.option(
    "--resample",
    type=click.Choice(settings.RESAMPLINGS),
    default="lossless",
    show_default=True,
    help="`nearest` is ParaNet's Eq. 4 alone, which may lose points.",
)
@click.option("--weights", type=options.PATH, help="A run, or its weights.  [default: the shipped ones]")
@click.option("--name", help="The encoding's name.  [default: <mode>-<resolution>]")
@click.option("--overwrite", is_flag=True, help="Replace an encoding of this name that has other settings.")
@options.seed
@options.workers
@options.scheduler
@options.device
@options.as_json
def encode(store: str | None, modes: tuple[str, ...], as_json: bool, **rest: Any) -> None:
    """Lay out each shape's points as an image, or cache its PE-Net vector.

    \b
    Example:
      pgitool encode out.zarr --mode on-io --resolution 128
    """
    from pgitool.pipeline.encode import encode
    from pgitool.store.store import open_store

    for option in ("name", "weights"):
        if rest[option] is not None and len(set(modes)) > 1:
            raise click.UsageError(f"--{option} is for one encoding; give one --mode with it")
    opened = open_store(store)
    reports = [encode(opened, mode, progress=progress, **rest) for mode in dict.fromkeys(modes)]
    if as_json:
        results = {r.name: {"encoded": r.encoded, "unchanged": r.unchanged, **r.measures} for r in reports}
        print_json({"store": opened.path, "encodings": results})
        return
    for report in reports:
        say(f"{report.name}: {report.encoded} encoded, {report.unchanged} unchanged")
        if report.measures:
            say(f"  {_quality(report.measures)}")


def _quality(measures: dict[str, Any]) -> str:
    line = "coverage {coverage:.2%} ({lost_points} points lost), Chamfer {chamfer:.3g}, stretch {stretch:.2f}"
    if "nearest_before" in measures:
        line += "; coverage by Eq. 4 alone {nearest_before:.2%} before optimising, {nearest_after:.2%} after"
    if "nearest" in measures:
        line += "; coverage by Eq. 4 alone {nearest:.2%}"
    return line.format(**measures) if "coverage" in measures else "up to date"


@click.command()
@options.store
@options.as_json
def info(store: str | None, as_json: bool) -> None:
    """Describe a store: shapes, classes, splits and encodings.

    \b
    Example:
      pgitool info out.zarr
    """
    from pgitool.store.inspect import info

    found = info(store)
    if as_json:
        print_json(found)
        return
    say(f"{found['store']}: format version {found['version']}, {found['bytes'] / 1e6:,.1f} MB")
    say(
        "{shapes} shapes in {rows} rows; {removed} removed".format(**found)
        + f", {len(found['failed'])} failed"
    )
    say(f"Sampled with {settings.Sampling(**found['sampling']).options()}")
    if found["parts"]:
        say("{shapes_with_parts} shapes have part labels, of {parts} parts in all".format(**found))
    for source in found["sources"]:
        say(f"Source: {source}")
    for failure in found["failed"]:
        say(f"Failed: {failure}")
    for name, encoding in found["encodings"].items():
        say(f"Encoding {name}: {encoding.get('problem') or _quality(encoding)}")
    if not found["encodings"]:
        say("No encoding yet; `pgitool encode` makes one")
    if splits := [split for split in settings.SPLITS if found["splits"][split]]:
        rows = [*found["classes"].items(), ("all", found["splits"])]
        say("")
        print_table(["class", *splits], [[name, *(counts[s] for s in splits)] for name, counts in rows])


@click.command()
@options.store
@options.as_json
def verify(store: str | None, as_json: bool) -> None:
    """Check every shard of a store against its checksums.

    \b
    Example:
      pgitool verify out.zarr
    """
    from pgitool.store.inspect import verify

    problems = verify(store, progress)
    if as_json:
        print_json({"ok": not problems, "problems": [vars(problem) for problem in problems]})
    else:
        for problem in problems:
            say(problem.what)
            more = len(problem.shapes) - NAMES_SHOWN
            for name in problem.shapes[:NAMES_SHOWN] + [f"and {more} more, which --json lists"] * (more > 0):
                say(f"  {name}")
        if not problems:
            say("The store is whole.")
    if problems:
        for mend in dict.fromkeys(problem.mend for problem in problems):
            tell(f"To mend it, {mend}")
        raise click.exceptions.Exit(1)
