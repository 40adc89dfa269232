"""Make pgitool/weights/upsampler.safetensors again.

    pip install manifold3d
    python examples/train_shipped_upsampler.py DATA WORK

DATA holds `psb/` and `upsampling/{train,validation}-meshes.txt`. WORK receives the training meshes, their
store and the run. Run the same command again to continue after an interruption.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import click

from pgitool.training.runs import runs_of

EPOCHS = 70
SHIPPED = Path(__file__).parents[1] / "pgitool" / "weights" / "upsampler.safetensors"


def gather(data: Path, meshes: Path) -> None:
    for split, listed, parts, seed in ("train", "train", 260, 0), ("val", "validation", 20, 1):
        folder = meshes / split / "psb"
        folder.mkdir(parents=True, exist_ok=True)
        for name in (data / "upsampling" / f"{listed}-meshes.txt").read_text().split():
            shutil.copyfile(data / name, folder / Path(name).name)
        generate = [sys.executable, Path(__file__).with_name("generate_parts.py"), meshes / split / "parts"]
        subprocess.run([*generate, f"--count={parts}", f"--seed={seed}"], check=True)


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("--epochs", default=EPOCHS, show_default=True)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default=SHIPPED)
def main(data: Path, work: Path, epochs: int, out: Path) -> None:
    """Train the default upsampler, and replace the shipped weights."""
    gather(data, work / "meshes")
    for command in "sample meshes shapes.zarr", f"train pu shapes.zarr --epochs {epochs} --device cpu":
        subprocess.run([sys.executable, "-m", "pgitool", *command.split()], cwd=work, check=True)
    shutil.copyfile(runs_of("pu", None, work / "runs")[-1].folder / "model.safetensors", out)


if __name__ == "__main__":
    main()
