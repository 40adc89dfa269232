"""The options by which `show` and `export` choose shapes."""

from collections.abc import Callable

import click

from pgitool.settings import SPLITS

names = click.option(
    "--name",
    "names",
    metavar="NAME",
    multiple=True,
    help="A shape's path, an end of it, or a pattern such as 'chair_00*'. Repeat it for more.",
)
classes = click.option("--class", "classes", metavar="NAME", multiple=True, help="Repeat it for more.")
split = click.option("--split", type=click.Choice(SPLITS))


def shapes(command: Callable[..., None]) -> Callable[..., None]:
    return names(classes(split(command)))
