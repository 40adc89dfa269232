"""The sample command."""

from pathlib import Path
from typing import Any

import click

from pgitool import settings
from pgitool.cli import options
from pgitool.cli.output import print_json, progress, say, tell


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
