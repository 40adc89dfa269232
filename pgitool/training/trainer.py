"""The one training loop. A task gives it batches, a loss and validation; it gives back a finished run."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pgitool.data import ranks
from pgitool.errors import PgiError
from pgitool.files import sole_writer
from pgitool.memory import keep_freed_memory
from pgitool.pictures.curves import save_curves
from pgitool.report import Progress, log, silent
from pgitool.store.store import Store
from pgitool.training.parallel import Norm, ParallelTask
from pgitool.training.runs import Run, resumable_run, start_run
from pgitool.training.stepper import Schedule, Stepper, Task
from pgitool.training.testing import require_encoding
from pgitool.weights.files import Weights, save_tensors

NORM_MOMENTUM = 0.1  # torch's default
CHECKPOINT_SECONDS = 5.0  # between checkpoints, at least; they are taken at the ends of epochs

History = list[dict[str, float]]


def prepare(
    name: str,
    store: Store,
    rows: np.ndarray,
    resuming: dict[str, Any] | None,
    resolve: Callable[[], tuple[dict[str, Any], Weights | None]],
    build: Callable[[dict[str, Any], Weights | None], Task],
) -> tuple[Task, Run, Schedule]:
    """The first arguments of `fit`, for the task `name` on these `rows`.

    `resuming` holds the options given with `--resume`. Without it, `resolve` gives the settings and the
    encoder. `build` makes the task from those two, before a new run has a folder to leave behind.
    """
    if resuming is not None:
        run = resumable_run(name, store, resuming, rows=rows)
        if run.settings.get("classes", store.classes) != store.classes:
            raise PgiError(f"the store's classes changed after {run.folder} began; drop --resume")
        if "encoding" in run.settings:
            require_encoding(store, run)
        task = build(run.settings, run.encoder())
    else:
        settings, encoder = resolve()
        task = build(settings, encoder)

        def start() -> Run:
            run = start_run(name, store, settings, store.summary["hash"][rows].tolist(), rows)
            run.keep_encoder(encoder)
            return run

        run = one_run(start)
    return task, run, Schedule(**run.settings["schedule"])


def one_run(start: Callable[[], Run]) -> Run:
    """The run that the first rank starts."""
    return ranks.gather(start() if ranks.current().own == 0 else None)[0]  # type: ignore[return-value]


def fit(task: Task, run: Run, schedule: Schedule, device: torch.device, progress: Progress = silent) -> None:
    """Train `task.model` to the end of `schedule`, from the run's checkpoint if it has one.

    Every rank calls it, with a task that serves that rank's share. Only the first writes and shows progress.
    """
    keep_freed_memory()
    own, size = ranks.current()
    stepper = Stepper(task if size == 1 else ParallelTask(task, device), schedule, device)
    checkpoint, first = run.folder / "checkpoint.safetensors", own == 0
    with sole_writer(run.folder / ".lock", run.folder) if first else nullcontext():
        done = _restore(stepper, checkpoint, task.steps)
        history = run.history[:done]
        start = f"Resuming {run.folder} after epoch {done} of" if done else f"Training {run.folder} for"
        precision = "bfloat16" if stepper.bf16 else "float32"
        where = device if size == 1 else f"{size} ranks of {device.type}"
        log.info("%s %d epochs, on %s in %s", start, schedule.epochs, where, precision)
        if first:
            run.update(device=str(device), precision=precision, threads=torch.get_num_threads(), ranks=size)
        saved = time.monotonic()
        began = saved - (history[-1]["seconds"] if history else 0.0)
        steps = (schedule.epochs - done) * task.steps
        with (progress if first else silent)("Training", steps, "steps") as advance:
            for epoch in range(done, schedule.epochs):
                rng = np.random.default_rng((schedule.seed, epoch))
                torch.manual_seed(int(rng.integers(1 << 63)) + own)
                task.model.train()
                total = torch.zeros((), device=device)
                for step, batch in enumerate(task.batches(rng), epoch * task.steps):
                    if step < 1 / NORM_MOMENTUM:
                        _average_norms(task.model, step)
                    total += stepper.step(batch, schedule.factor(step, schedule.epochs * task.steps))
                    advance(1)
                loss = sum(ranks.gather(total.item())) / (size * task.steps)
                if not math.isfinite(loss):
                    raise PgiError(f"the loss is not finite in epoch {epoch + 1}; try another --seed")
                task.model.eval()
                with torch.no_grad():
                    metrics = {"loss": loss, **task.validate()}
                history.append({"epoch": epoch + 1, "seconds": round(time.monotonic() - began, 2), **metrics})
                if first and (time.monotonic() - saved >= CHECKPOINT_SECONDS or epoch == done):
                    run.update(history=history)  # first, so that it is never behind the checkpoint
                    stepper.save(checkpoint, epoch + 1)
                    saved = time.monotonic()
                    log.info("Epoch %d: %s", epoch + 1, ", ".join(f"{k} {v:.4g}" for k, v in metrics.items()))
        task.model.eval()
        if first:
            _finish(run, task.model, history, checkpoint)
    run.record = ranks.gather(run.record if first else {})[0]


def _restore(stepper: Stepper, checkpoint: Path, steps: int) -> int:
    """Load the checkpoint, if there is a sound one, and return its count of epochs."""
    try:
        done = stepper.load(checkpoint) if checkpoint.exists() else 0
    except PgiError:
        log.warning("%s is damaged, so training starts again", checkpoint)
        done = 0
    if len(set(ranks.gather((done, steps, checkpoint.parent.exists())))) > 1:
        raise PgiError(
            f"the ranks see different files; give all of them the same store and the same {checkpoint.parent}"
        )
    return done


def _finish(run: Run, model: torch.nn.Module, history: History, checkpoint: Path) -> None:
    encoder = run.encoder()
    seen = run.trained_on | (encoder.trained_on if encoder else set())
    about = {"task": run.task, "settings": run.settings, "trained_on": sorted(seen)}
    save_tensors(run.folder / "model.safetensors", model.state_dict(), about)
    run.update(history=history, finished=True)
    for leftover in [checkpoint, *run.folder.glob("*.partial")]:
        leftover.unlink(missing_ok=True)
    try:
        save_curves(history, run.folder / "curves.png")
    except Exception as error:  # whatever went wrong, the run is whole without its picture
        log.warning("The curves of %s could not be drawn: %s", run.folder, error)


def _average_norms(model: torch.nn.Module, step: int) -> None:
    """Make batch norms take plain means at first, or a short run ends with their made-up starting values."""
    for module in model.modules():
        if isinstance(module, Norm):
            module.momentum = 1 / (step + 1)
