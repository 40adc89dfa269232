"""Options that mean the same in every command."""

from pathlib import Path

import click

from pgitool.settings import AXES, MAX_EPOCHS, MAX_SEED, MAX_WORKERS

PATH = click.Path(path_type=Path, readable=False)

store = click.argument("store", type=PATH, required=False)
seed = click.option("--seed", type=click.IntRange(0, MAX_SEED), default=0, help="Random seed.  [default: 0]")
recorded_seed = click.option("--seed", type=click.IntRange(0, MAX_SEED), help="Random seed.  [default: 0]")
workers = click.option(
    "--workers", type=click.IntRange(1, MAX_WORKERS), help="Threads.  [default: all usable cores]"
)
device = click.option("--device", help="cpu, cuda, cuda:1, ...  [default: the best present]")
up = click.option("--up", type=click.Choice(AXES), help="The files' up axis.  [default: as the store's had]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
run = click.option("--run", type=PATH, metavar="DIR", help="A run's folder.  [default: the last finished]")
epochs = click.option(
    "--epochs", type=click.IntRange(1, MAX_EPOCHS), help="[default: suits the store's size]"
)
resume = click.option("--resume", is_flag=True, help="Finish the last unfinished run, with its settings.")
