"""A run: the folder under `runs/` that holds one training's settings, history and weights."""

import hashlib
import json
import os
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pgitool.data.splits import among
from pgitool.errors import PgiError
from pgitool.files import write_whole
from pgitool.report import log
from pgitool.store.location import is_recorded, whereabouts
from pgitool.store.store import Store
from pgitool.weights.files import Weights

RUN_VERSION = 1
RUNS = Path("runs")
KEYS = ("version", "task", "finished", "store", "settings", "history")


class Run:
    """The run in `folder`. `settings` is all that its task needs to train it again or to use it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        file = self.folder / "run.json"
        try:
            self.record: dict[str, Any] = dict(json.loads(file.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            raise PgiError(f"{folder} is not a run; name a folder that `pgitool train` made") from None
        except (ValueError, TypeError):
            self.record = {}
        if (version := self.record.get("version", RUN_VERSION)) != RUN_VERSION:
            raise PgiError(f"{folder} is a run of version {version}, not {RUN_VERSION}; upgrade pgitool")
        if not all(key in self.record for key in KEYS):
            raise PgiError(f"{file} is damaged; restore it, or train again")
        self.task: str = self.record["task"]
        self.settings: dict[str, Any] = self.record["settings"]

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

    def has_seen(self, store: Store, rows: np.ndarray) -> np.ndarray:
        """Which rows it was trained on: the same file, the same points, or in its own store the same name.

        The name matters because a file that is saved again changes its hash, and may then change its split.
        """
        file = self.folder / "trained-as.txt"
        text = file.read_bytes() if file.exists() else b""
        if hashlib.sha256(text).hexdigest() != self.settings["shapes"]:
            raise PgiError(f"{file} is missing or damaged; restore it, or train again")
        own = self.is_on(store)
        known = {word for line in text.decode().splitlines() for word in line.split()[: 1 + own]}
        seen = [
            not known.isdisjoint(line.split()[:2])
            for line in describe_rows(store, rows).decode().splitlines()
        ]
        return among(store.summary["hash"][rows], self.trained_on) | np.array(seen, bool)

    @property
    def encoder_file(self) -> Path:
        return self.folder / "encoder.safetensors"

    def encoder(self) -> Weights | None:
        """The pre-trained weights that the run's inputs pass through, if there are any."""
        return Weights.read(self.encoder_file) if self.settings.get("encoder") else None

    def keep_encoder(self, encoder: Weights | None) -> None:
        if encoder is not None:
            write_whole(self.encoder_file, encoder.data)

    def update(self, **changes: Any) -> None:
        self.record |= changes
        write_whole(self.folder / "run.json", json.dumps(self.record, indent=2).encode())

    def load_weights(self, model: torch.nn.Module) -> None:
        """Give `model` the run's final weights."""
        Weights.read(self.folder).load_into(model)


def describe_rows(store: Store, rows: np.ndarray) -> bytes:
    """The content of `trained-as.txt`: for each row its digest, a hash of its identity, and its labels."""
    columns = (
        store.summary[name][rows].tolist()
        for name in ("digest", "label", "parts_hash", "source", "name", "item")
    )
    lines = []
    for digest, label, parts, *identity in zip(*columns, strict=True):
        who = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
        lines.append(f"{digest:016x} {who} {label}{'/' * bool(parts)}{parts[:16]}\n")
    return "".join(lines).encode()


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


def finished_run(task: str, store: Store | None, folder: str | os.PathLike[str] | None) -> Run | None:
    """The run in `folder`, or else the store's last finished run of `task`, if there is one."""
    if folder is None:
        run = next((run for run in reversed(runs_of(task, store)) if run.finished), None)
        if run is not None:
            log.info("Using the run %s", run.folder)
        return run
    run = Run(folder)
    if run.task != task:
        raise PgiError(f"{folder} is a run of `train {run.task}`; name one of `train {task}`")
    if not run.finished:
        raise PgiError(f"{folder} is unfinished; finish it with `pgitool train {task} --resume`")
    return run


def resumable_run(
    task: str,
    store: Store,
    given: dict[str, Any],
    trained_on: set[str] | None = None,
    rows: np.ndarray | None = None,
) -> Run:
    """For `--resume`: the last unfinished run, which the options `given` and the shapes must agree with."""
    run = next((run for run in reversed(runs_of(task, store)) if not run.finished), None)
    if run is None:
        raise PgiError(f"{RUNS}/ has no unfinished run of `train {task}` on {store.path}; drop --resume")
    for key, value in given.items():
        if value is not None and value != run.settings[key]:
            raise PgiError(f"{run.folder} has --{key} {run.settings[key]}; drop that option, or --resume")
    if trained_on not in (None, run.trained_on) or (
        rows is not None and hashlib.sha256(describe_rows(store, rows)).hexdigest() != run.settings["shapes"]
    ):
        raise PgiError(f"the training shapes changed after {run.folder} began; drop --resume")
    return run


def start_run(
    task: str,
    store: Store,
    settings: dict[str, Any],
    trained_on: Iterable[str],
    rows: np.ndarray | None = None,
) -> Run:
    """An unfinished run with just these settings and training shapes, or else a new one.

    A task that trains on the store's points and labels, and not on its source files, also gives their `rows`.
    """
    described = None if rows is None else describe_rows(store, rows)
    if described is not None:
        settings = settings | {"shapes": hashlib.sha256(described).hexdigest()}
    settings, hashes = json.loads(json.dumps(settings)), set(trained_on)
    for run in reversed(runs_of(task, store)):
        if not run.finished and run.settings == settings and run.trained_on == hashes:
            return run
    RUNS.mkdir(exist_ok=True)
    for number in count(1 + max((taken for taken, _ in _numbered(task, RUNS)), default=0)):
        folder = RUNS / f"{task}-{number:03d}"
        try:
            folder.mkdir()
            break
        except FileExistsError:  # another training began at this moment
            continue
    write_whole(folder / "trained-on.txt", "".join(f"{content}\n" for content in sorted(hashes)).encode())
    if described is not None:
        write_whole(folder / "trained-as.txt", described)
    values: tuple[Any, ...] = (RUN_VERSION, task, False, whereabouts(store.path, folder), settings, [])
    write_whole(folder / "run.json", json.dumps(dict(zip(KEYS, values, strict=True)), indent=2).encode())
    return Run(folder)
