"""The classification commands."""

from pathlib import Path
from typing import Any

import click

from pgitool.cli import options
from pgitool.cli.output import print_json, print_table, progress, say

METRICS = {"accuracy": "Accuracy", "class_accuracy": "Class-mean accuracy"}


@click.command()
@options.store
@click.option("--model", metavar="NAME", help="The network.  [default: window-net]")
@click.option("--pgi", metavar="NAME", help="The encoding.  [default: the last lossless one]")
@options.epochs
@options.resume
@options.recorded_seed
@options.workers
@options.device
@options.as_json
def train_cls(store: Path | None, as_json: bool, **rest: Any) -> None:
    """Train a shape classifier into a folder under runs/.

    After an interruption, the same command carries on from the last checkpoint.

    \b
    Example:
      pgitool train cls out.zarr --epochs 20
    """
    from pgitool.tasks.cls.train import train_cls

    run = train_cls(store, progress=progress, **rest)
    last = run.history[-1]
    if as_json:
        print_json({"run": run.folder, **last})
        return
    score = f"; validation accuracy {last['val_accuracy']:.2%}" if "val_accuracy" in last else ""
    say(f"{run.folder}: {last['epoch']} epochs in {last['seconds']:.0f} s{score}")


def _metrics(context: click.Context, option: click.Parameter, text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",") if name.strip()]
    if not names or set(names) - set(METRICS):
        raise click.BadParameter(f"choose from {','.join(METRICS)}")
    return names


@click.command()
@options.store
@options.run
@click.option("--metrics", default=",".join(METRICS), show_default=True, callback=_metrics)
@options.workers
@options.device
@options.as_json
def eval_cls(store: Path | None, metrics: list[str], as_json: bool, **rest: Any) -> None:
    """Score a classifier on a store's test shapes.

    \b
    Example:
      pgitool eval cls out.zarr --run runs/cls-001
    """
    from pgitool.tasks.cls.evaluate import eval_cls

    result = eval_cls(store, progress=progress, **rest)
    if as_json:
        print_json({key: value for key, value in result.items() if key in metrics or key not in METRICS})
        return
    rows = [[name, row["shapes"], f"{row['accuracy']:.1%}"] for name, row in result["classes"].items()]
    print_table(["class", "shapes", "accuracy"], rows)
    if result["confused"]:
        say("")
        print_table(["class", "taken for", "shapes"], [list(p.values()) for p in result["confused"]], 2)
    say("")
    if result["left_out"]:
        say(f"Left out {result['left_out']} test shapes that are copies of training shapes")
    say(
        ", ".join(f"{METRICS[name]} {result[name]:.2%}" for name in metrics)
        + f" on {result['shapes']} shapes"
    )
