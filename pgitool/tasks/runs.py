"""A run: the folder under `runs/` that holds one training's settings, history and weights."""

import json
import os
import zlib
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from pgitool.errors import PgiError
from pgitool.files import places, whereabouts, write_whole
from pgitool.report import log
from pgitool.store.store import Store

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
        """The content hashes of the shapes that it was trained on."""
        return set((self.folder / "trained-on.txt").read_text().split())

    def update(self, **changes: Any) -> None:
        self.record |= changes
        write_whole(self.folder / "run.json", json.dumps(self.record, indent=2).encode())

    def load_weights(self, model: torch.nn.Module) -> None:
        """Give `model` the run's final weights."""
        load_weights(model, self.folder / "model.safetensors")


def save_tensors(file: Path, tensors: dict[str, torch.Tensor]) -> None:
    tensors = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    write_whole(file, safetensors.torch.save(tensors, {"crc32": _crc32(tensors)}))


def load_tensors(file: Path) -> dict[str, torch.Tensor]:
    """The tensors of a safetensors file, checked against the checksum in its metadata if it has one."""
    damaged = PgiError(f"{file} is missing or damaged; restore it, or train again")
    try:
        with safetensors.safe_open(file, "pt") as opened:
            tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
            recorded = (opened.metadata() or {}).get("crc32")
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise damaged from error
    if recorded not in (None, _crc32(tensors)):
        raise damaged
    return tensors


def _crc32(tensors: dict[str, torch.Tensor]) -> str:
    crc = 0
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return str(crc)


def load_weights(model: torch.nn.Module, file: Path) -> None:
    tensors = load_tensors(file)
    if {k: v.shape for k, v in tensors.items()} != {k: v.shape for k, v in model.state_dict().items()}:
        raise PgiError(f"the weights in {file} do not fit the network {type(model).__name__}; train again")
    model.load_state_dict(tensors)


def runs_of(task: str, store: Store | None, runs: Path = RUNS) -> list[Run]:
    """The runs of `task` on `store` (None: on any store), oldest first."""
    numbered = [(path.name.removeprefix(f"{task}-"), path) for path in runs.glob(f"{task}-*")]
    found = []
    for _, folder in sorted((int(number), path) for number, path in numbered if number.isdecimal()):
        if not (folder / "run.json").exists():
            continue
        try:
            run = Run(folder)
        except PgiError as error:
            log.warning("Passing over a run: %s", error)
            continue
        if store is None or store.path.resolve() in places(run.record["store"], folder):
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


def resumable_run(task: str, store: Store, given: dict[str, Any]) -> Run:
    """For `--resume`: the store's last unfinished run, which options that were `given` must not contradict."""
    run = next((run for run in reversed(runs_of(task, store)) if not run.finished), None)
    if run is None:
        raise PgiError(f"{RUNS}/ has no unfinished run of `train {task}` on {store.path}; drop --resume")
    for key, value in given.items():
        if value is not None and value != run.settings[key]:
            raise PgiError(f"{run.folder} has --{key} {run.settings[key]}; drop that option, or --resume")
    return run


def start_run(task: str, store: Store, settings: dict[str, Any], trained_on: Iterable[str]) -> Run:
    """An unfinished run with just these settings and training shapes, or else a new one."""
    settings, hashes = json.loads(json.dumps(settings)), set(trained_on)
    for run in reversed(runs_of(task, store)):
        if not run.finished and run.settings == settings and run.trained_on == hashes:
            return run
    RUNS.mkdir(exist_ok=True)
    numbers = [path.name.removeprefix(f"{task}-") for path in RUNS.glob(f"{task}-*")]
    for number in count(1 + max((int(text) for text in numbers if text.isdecimal()), default=0)):
        folder = RUNS / f"{task}-{number:03d}"
        try:
            folder.mkdir()
            break
        except FileExistsError:  # another training began at this moment
            continue
    write_whole(folder / "trained-on.txt", "".join(f"{content}\n" for content in sorted(hashes)).encode())
    values = (RUN_VERSION, task, False, whereabouts(store.path, folder), settings, [])
    write_whole(folder / "run.json", json.dumps(dict(zip(KEYS, values, strict=True)), indent=2).encode())
    return Run(folder)
