"""The show command."""

from typing import Any

import click

from pgitool.cli import choosing, options
from pgitool.cli.output import print_json, say
from pgitool.tools.show.settings import MAX_RATIO, MAX_SHAPES, VIEWS


@click.command()
@options.store
@click.option("--view", type=click.Choice(list(VIEWS)), help="[default: pgi, or what --run was trained for]")
@click.option("-o", "--output", type=options.PATH, metavar="FILE", help="[default: <view>.png]")
@choosing.shapes
@click.option(
    "--count",
    type=click.IntRange(1, MAX_SHAPES),
    help="Shapes, spread over the classes.  [default: a pageful]",
)
@options.pgi
@click.option("--run", type=options.PATH, metavar="DIR", help="A segmenter's or an upsampler's run.")
@click.option("--ratio", type=click.FloatRange(1, MAX_RATIO), help="For upsampling.  [default: 4]")
@click.option("--overwrite", is_flag=True, help="Replace a file that pgitool did not draw.")
@options.seed
@options.computing
def show(store: str | None, as_json: bool, **rest: Any) -> None:
    """Draw a sheet of a store's shapes to a PNG file.

    \b
    pgi         each cloud, coloured by place in its image, beside that image
    parts       part labels; with --run, beside a segmenter's predictions
    upsampling  each cloud before and after

    \b
    Example:
      pgitool show out.zarr
      pgitool show --view parts --class chair --run runs/seg-001
    """
    from pgitool.tools.show.show import show

    report = show(store, **rest)
    if as_json:
        print_json(vars(report))
    else:
        say(f"{report.file}: {len(report.shapes)} shapes")
