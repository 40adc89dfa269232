"""The classification commands."""

from pathlib import Path
from typing import Any

import click

from pgitool.cli import options
from pgitool.cli.output import print_json, print_run, print_table, progress, say, tell

METRICS = {"accuracy": "Accuracy", "class_accuracy": "Class-mean accuracy"}


def _model(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    from pgitool.nets.classifiers import CLASSIFIERS  # not for --help, as it needs torch

    return name and click.Choice(list(CLASSIFIERS)).convert(name, option, context)


@click.command()
@options.store
@click.option(
    "--model", metavar="NAME", callback=_model, help="window-net (default), paranet-sc, pe-net, or a variant."
)
@click.option("--pgi", metavar="NAME", help="The encoding.  [default: the last lossless one]")
@options.epochs
@click.option("--joint", is_flag=True, help="Train ParaNet's unfolding network with the classifier.")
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
    print_run(run.folder, run.history[-1], as_json)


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
    if result["variant"]:
        say(f"A variant: {result['variant']}")
    if result["left_out"]:
        say(f"Left out {result['left_out']} test shapes that the run, or its encoder, was trained on")
    say(
        ", ".join(f"{METRICS[name]} {result[name]:.2%}" for name in metrics)
        + f" on {result['shapes']} shapes"
    )


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=options.PATH)
@options.run
@options.up
@options.workers
@options.device
@options.as_json
def predict_cls(files: tuple[Path, ...], as_json: bool, **rest: Any) -> None:
    """Label meshes or clouds, or folders of them, with a trained classifier.

    \b
    Example:
      pgitool predict cls new/chair.obj new/scan.ply
    """
    from pgitool.tasks.cls.predict import predict_cls

    predictions = predict_cls(files, progress=progress, **rest)
    failures = [prediction.error for prediction in predictions if prediction.error]
    for failure in failures:
        tell(f"Failed: {failure}")
    if as_json:
        print_json({"predictions": [vars(prediction) for prediction in predictions]})
    elif labelled := [prediction for prediction in predictions if prediction.label is not None]:
        rows = [
            [p.file + f"#{p.item}" * (p.item > 0), p.label, f"{max(p.probabilities.values()):.0%}"]
            for p in labelled
        ]
        print_table(["file", "class", "probability"], rows, 2)
    if failures:
        raise click.exceptions.Exit(1)
