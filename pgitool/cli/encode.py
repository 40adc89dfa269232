"""The encode command."""

from typing import Any

import click

from pgitool import settings
from pgitool.cli import options
from pgitool.cli.output import print_json, progress, say
from pgitool.encoders import MODES
from pgitool.plugins import load_plugins


def _known_modes(context: click.Context, option: click.Parameter, modes: tuple[str, ...]) -> list[str]:
    if not MODES.keys() >= set(modes):
        load_plugins()
    return [click.Choice(list(MODES)).convert(mode, option, context) for mode in dict.fromkeys(modes)]


@click.command()
@options.store
@click.option(
    "--mode",
    "modes",
    metavar="MODE",
    callback=_known_modes,
    multiple=True,
    default=["direct"],
    show_default=True,
    help=f"{', '.join(MODES)} or a plugin's. May be given more than once.",
)
@click.option(
    "--resolution",
    type=click.IntRange(settings.MIN_RESOLUTION, settings.MAX_RESOLUTION),
    help="Pixels per side.  [default: the fewest that hold the points]",
)
@click.option(
    "--resample",
    type=click.Choice(settings.RESAMPLINGS),
    default="lossless",
    show_default=True,
    help="`nearest` is ParaNet's Eq. 4 alone, which may lose points.",
)
@click.option(
    "--weights", type=options.PATH, help="A run, its weights, or off-io-paper.  [default: the shipped ones]"
)
@click.option("--name", help="The encoding's name.  [default: <mode>-<resolution>]")
@click.option("--overwrite", is_flag=True, help="Replace an encoding of this name that has other settings.")
@options.seed
@options.workers
@options.scheduler
@options.device
@options.as_json
def encode(store: str | None, modes: list[str], as_json: bool, **rest: Any) -> None:
    """Lay out each shape's points as an image, or cache a vector for it.

    \b
    Example:
      pgitool encode out.zarr --mode on-io --resolution 128
    """
    from pgitool.pipeline.encode import encode
    from pgitool.store.store import open_store

    for option in ("name", "weights"):
        if rest[option] is not None and len(modes) > 1:
            raise click.UsageError(f"--{option} is for one encoding; give one --mode with it")
    opened = open_store(store)
    reports = [encode(opened, mode, progress=progress, **rest) for mode in modes]
    if as_json:
        results = {r.name: {"encoded": r.encoded, "unchanged": r.unchanged, **r.measures} for r in reports}
        print_json({"store": opened.path, "encodings": results})
        return
    for report in reports:
        say(f"{report.name}: {report.encoded} encoded, {report.unchanged} unchanged")
        if report.measures:
            say(f"  {describe_quality(report.measures)}")


def describe_quality(measures: dict[str, Any]) -> str:
    line = "coverage {coverage:.2%} ({lost_points} points lost), Chamfer {chamfer:.3g}, stretch {stretch:.2f}"
    if "nearest_before" in measures:
        line += "; coverage by Eq. 4 alone {nearest_before:.2%} before optimising, {nearest_after:.2%} after"
    if "nearest" in measures:
        line += "; coverage by Eq. 4 alone {nearest:.2%}"
    return line.format(**measures) if "coverage" in measures else "up to date"
