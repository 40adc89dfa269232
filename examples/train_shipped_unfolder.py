"""Make pgitool/weights/off-io.safetensors again, with no labels.

    python examples/train_shipped_unfolder.py DATA WORK

DATA holds `kenney/`, with a folder of OBJ files for each kit. WORK receives the training shapes, their store
and the run. Run the same command again to continue after an interruption.
"""

import shutil
from contextlib import chdir
from pathlib import Path

import click
import numpy as np
from shape_families import Dice, made_up

import pgitool

EPOCHS, MADE_UP, KENNEY_STEP = 20, 3000, 2
SHIPPED = Path(__file__).resolve().parents[1] / "pgitool" / "weights" / "off-io.safetensors"


def gather(data: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, file in enumerate(sorted(data.glob("kenney/**/*.obj"))[::KENNEY_STEP]):
        shutil.copyfile(file, folder / f"kenney-{number}.obj")
    for family in range(MADE_UP):
        points = made_up(Dice(family, 0), 4096, np.random.default_rng(family))
        np.save(folder / f"made-up-{family}.npy", points.astype(np.float32))


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("--epochs", default=EPOCHS, show_default=True)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default=SHIPPED)
def main(data: Path, work: Path, epochs: int, out: Path) -> None:
    """Train ParaNet's unfolder, and replace the shipped weights."""
    gather(data, work / "shapes")
    with chdir(work):
        pgitool.sample("shapes", "shapes.zarr", parts="none")
        run = pgitool.train_paranet("shapes.zarr", model="pointnet", epochs=epochs, device="cpu")
        trained = run.folder.resolve() / "model.safetensors"
    shutil.copyfile(trained, out)


if __name__ == "__main__":
    main()
