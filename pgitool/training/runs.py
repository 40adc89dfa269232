"""A run: the folder under `runs/` that holds one training's settings, history and weights."""

import hashlib
import json
import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from pgitool.errors import PgiError
from pgitool.files import write_whole
from pgitool.models.registry import ModelLike, factory_name
from pgitool.report import log
from pgitool.store.location import is_recorded, whereabouts
from pgitool.store.store import Store
from pgitool.training.leaks import describe_rows
from pgitool.weights.files import Weights

RUN_VERSION = 1
RUNS = Path("runs")
ENCODER_FILE = "encoder.safetensors"
KEYS = ("version", "task", "finished", "store", "settings", "history")


class Run:
    """The run in `folder`. `settings` is all that its task needs to train it again or to use it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        file = self.folder / "run.json"
        try:
            self.record: dict[str, Any] = dict(json.loads(file.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            raise PgiError(f"{folder} is not a run", "name a folder that `pgitool train` made") from None
        except (ValueError, TypeError):
            self.record = {}
        if (version := self.record.get("version", RUN_VERSION)) != RUN_VERSION:
            raise PgiError(f"{folder} is a run of version {version}, not {RUN_VERSION}", "upgrade pgitool")
        if not all(key in self.record for key in KEYS):
            raise PgiError(f"{file} is damaged", "restore it, or train again")
        self.task: str = self.record["task"]
        self.settings: dict[str, Any] = self.record["settings"]

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def __repr__(self) -> str:
        return f"Run({os.fspath(self.folder)!r})"

    @property
    def finished(self) -> bool:
        return self.record["finished"]

    @property
    def history(self) -> list[dict[str, float]]:
        """For each epoch: its number, the seconds so far, the mean loss and the validation metrics."""
        return self.record["history"]

    @property
    def trained_on(self) -> set[str]:
        """The content hashes of its training shapes; once it is finished, with those of its encoder."""
        if self.finished:
            return Weights.read(self.folder).trained_on
        return set((self.folder / "trained-on.txt").read_text().split())

    def is_on(self, store: Store) -> bool:
        """Whether `store` is the one that it was trained on."""
        return is_recorded(store.path, self.record["store"], self.folder)

    def trains_on(self, store: Store, rows: np.ndarray) -> bool:
        """Whether these are the training shapes that this unfinished run began with."""
        if "shapes" not in self.settings:  # an upsampler of 0.2.0
            return self.trained_on.issuperset(store.summary["hash"][rows].tolist())
        return hashlib.sha256(describe_rows(store, rows)).hexdigest() == self.settings["shapes"]

    def encoder(self) -> Weights | None:
        """The pre-trained weights that the run's inputs pass through, if there are any."""
        return Weights.read(self.folder / ENCODER_FILE) if self.settings.get("encoder") else None

    def update(self, **changes: Any) -> None:
        self.record |= changes
        write_whole(self.folder / "run.json", json.dumps(self.record, indent=2).encode())


def task_of(run: str | os.PathLike[str]) -> str:
    """What trained a run, or a file of weights."""
    if not isinstance(run, str | os.PathLike):
        raise PgiError(f"run must be a run, its folder or its weights file, not {type(run).__name__}")
    if (task := Weights.read(run).about.get("task") if Path(run).is_file() else Run(run).task) is None:
        raise PgiError(f"{os.fspath(run)} holds no weights that `pgitool train` made", "name a finished run")
    return task


def _numbered(task: str, runs: Path) -> list[tuple[int, Path]]:
    """The folders of `task` with their numbers, oldest first."""
    named = ((path.name.removeprefix(f"{task}-"), path) for path in runs.glob(f"{task}-*"))
    return sorted((int(number), path) for number, path in named if number.isdecimal())


def runs_of(task: str, store: Store | None, runs: Path = RUNS) -> list[Run]:
    """The runs of `task` on `store` (None: on any store), oldest first."""
    found = []
    for _, folder in _numbered(task, runs):
        if not (folder / "run.json").exists():
            continue
        try:
            run = Run(folder)
        except PgiError as error:
            log.warning("Passing over a run: %s", error)
            continue
        if store is None or run.is_on(store):
            found.append(run)
    return found


def finished_run(
    task: str, store: Store | None, folder: str | os.PathLike[str] | None, model: ModelLike = None
) -> Run | None:
    """The run in `folder`, or else the store's last finished run of `task`, if possible one of `model`."""
    if folder is None:
        run = next((run for run in _last_first(task, store, model) if run.finished), None)
        if run is not None:
            log.info("Using the run %s", run.folder)
        return run
    run = Run(folder)
    if not run.finished:
        raise PgiError(f"{folder} is unfinished", f"finish it with `pgitool train {task} --resume`")
    return run


def unfinished_runs(task: str, store: Store, model: ModelLike = None) -> Iterator[Run]:
    """The last first, and those of `model` before others."""
    return (run for run in _last_first(task, store, model) if not run.finished)


def _last_first(task: str, store: Store | None, model: ModelLike) -> list[Run]:
    def likeness(run: Run) -> tuple[bool, bool]:
        name = str(run.settings.get("model"))
        return isinstance(model, str) and Path(model).name == name, factory_name(model) == factory_name(name)

    return sorted(runs_of(task, store), key=likeness)[::-1]


def start_run(
    task: str, store: Store, settings: dict[str, Any], rows: np.ndarray, start: Weights | None
) -> Run:
    """A new run on `rows`, which keeps the pre-trained weights `start`."""
    described, hashes = describe_rows(store, rows), store.summary["hash"][rows].tolist()
    settings = settings | {"shapes": hashlib.sha256(described).hexdigest()}
    RUNS.mkdir(exist_ok=True)
    for number in count(1 + max((taken for taken, _ in _numbered(task, RUNS)), default=0)):
        folder = RUNS / f"{task}-{number:03d}"
        try:
            folder.mkdir()
            break
        except FileExistsError:  # another training began at this moment
            continue
    write_whole(
        folder / "trained-on.txt", "".join(f"{content}\n" for content in sorted(set(hashes))).encode()
    )
    if start is not None:
        write_whole(folder / ENCODER_FILE, start.data)
    write_whole(folder / "trained-as.txt", described)
    values: tuple[Any, ...] = (RUN_VERSION, task, False, whereabouts(store.path, folder), settings, [])
    write_whole(folder / "run.json", json.dumps(dict(zip(KEYS, values, strict=True)), indent=2).encode())
    return Run(folder)
