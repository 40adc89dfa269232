"""The one training loop. A task gives it batches, a loss and validation; it gives back a finished run."""

import math
import time

import numpy as np
import torch

from pgitool.errors import PgiError
from pgitool.files import sole_writer
from pgitool.memory import keep_freed_memory
from pgitool.report import Progress, log, silent
from pgitool.tasks.runs import Run
from pgitool.tasks.stepper import Schedule, Stepper, Task
from pgitool.weights.files import save_tensors

NORM_MOMENTUM = 0.1  # torch's default
CHECKPOINT_SECONDS = 5.0  # between checkpoints, at least; they are taken at the ends of epochs


def fit(task: Task, run: Run, schedule: Schedule, device: torch.device, progress: Progress = silent) -> None:
    """Train `task.model` to the end of `schedule`, from the run's checkpoint if it has one."""
    keep_freed_memory()
    stepper, checkpoint = Stepper(task, schedule, device), run.folder / "checkpoint.safetensors"
    with sole_writer(run.folder / ".lock", run.folder):
        try:
            done = stepper.load(checkpoint) if checkpoint.exists() else 0
        except PgiError:
            log.warning("%s is damaged, so training starts again", checkpoint)
            done = 0
        history = run.history[:done]
        start = f"Resuming {run.folder} after epoch {done} of" if done else f"Training {run.folder} for"
        precision = "bfloat16" if stepper.bf16 else "float32"
        log.info("%s %d epochs, on %s in %s", start, schedule.epochs, device, precision)
        run.update(device=str(device), precision=precision, threads=torch.get_num_threads())
        saved = time.monotonic()
        began = saved - (history[-1]["seconds"] if history else 0.0)
        with progress("Training", (schedule.epochs - done) * task.steps, "steps") as advance:
            for epoch in range(done, schedule.epochs):
                rng = np.random.default_rng((schedule.seed, epoch))
                torch.manual_seed(int(rng.integers(1 << 63)))
                task.model.train()
                total = torch.zeros((), device=device)
                for step, batch in enumerate(task.batches(rng), epoch * task.steps):
                    if step < 1 / NORM_MOMENTUM:
                        _average_norms(task.model, step)
                    total += stepper.step(batch, schedule.factor(step, schedule.epochs * task.steps))
                    advance(1)
                loss = total.item() / task.steps
                if not math.isfinite(loss):
                    raise PgiError(f"the loss is not finite in epoch {epoch + 1}; try another --seed")
                task.model.eval()
                with torch.no_grad():
                    metrics = {"loss": loss, **task.validate()}
                history.append({"epoch": epoch + 1, "seconds": round(time.monotonic() - began, 2), **metrics})
                if time.monotonic() - saved >= CHECKPOINT_SECONDS or epoch == done:
                    run.update(history=history)  # first, so that it is never behind the checkpoint
                    stepper.save(checkpoint, epoch + 1)
                    saved = time.monotonic()
                    log.info("Epoch %d: %s", epoch + 1, ", ".join(f"{k} {v:.4g}" for k, v in metrics.items()))
        task.model.eval()
        encoder = run.encoder()
        seen = run.trained_on | (encoder.trained_on if encoder else set())
        about = {"task": run.task, "settings": run.settings, "trained_on": sorted(seen)}
        save_tensors(run.folder / "model.safetensors", task.model.state_dict(), about)
        run.update(history=history, finished=True)
        for leftover in [checkpoint, *run.folder.glob("*.partial")]:
            leftover.unlink(missing_ok=True)


def _average_norms(model: torch.nn.Module, step: int) -> None:
    """Make batch norms take plain means at first, or a short run ends with their made-up starting values."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            module.momentum = 1 / (step + 1)
