"""The default classifier against networks that ignore the image, each given the same time on one core."""

import json
import tempfile
import time
from contextlib import chdir
from itertools import count
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure

import pgitool
from benchmarks.cls_baselines import BASELINES
from benchmarks.common import Result, timed
from pgitool.devices import torch_threads
from pgitool.geometry.farthest import farthest_points
from pgitool.memory import keep_freed_memory
from pgitool.tasks.cls.model import build_classifier, logits_of
from pgitool.tasks.cls.settings import resolve_settings
from pgitool.training.stepper import Schedule, Stepper, hidden_matrices

OURS = "pgitool"
MINUTES = (2, 17)  # the last is what the default takes
LEADS = {"per-pixel MLP": 1.5, "DGCNN, light": 0, "PointNet++, light": 0}
BATCH = 32
ORDERS = 4  # farthest-point orders of each training shape, from different starts
AUGMENT = pgitool.Augmentation(scale=1.2, mirror=True)
PLOT = Path("accuracy-against-time.png")


def run(data):
    with tempfile.TemporaryDirectory() as scratch, torch_threads(1):
        pgitool.sample(data / "modelnet40-points", f"{scratch}/s.zarr")
        pgitool.encode(f"{scratch}/s.zarr")
        store = pgitool.open_store(f"{scratch}/s.zarr")
        yield from speeds(store)
        curves = {OURS: [ours(store, minutes, scratch) for minutes in MINUTES]}
        for name, lead in LEADS.items():
            curves[name] = [baseline(store, name, minutes) for minutes in MINUTES]
            gap = 100 * (curves[OURS][-1][1] - curves[name][-1][1])
            yield Result(f"points above {name}", gap, lead, detail=json.dumps(curves[name]))
    plot(curves, PLOT)


def speeds(store):
    """From normalised points to a label, one thread, batches of 16. Ours lays the points out first."""
    keep_freed_memory()
    clouds = store.read(["xyz"], np.arange(0, len(store), len(store) // 16)[:16])["xyz"]
    network = build_classifier(resolve_settings(store)[0]).eval()

    def lay_out_and_classify():
        images = np.stack([cloud[pgitool.grid_layout(cloud)] for cloud in clouds])
        return logits_of(network, [(torch.from_numpy(images).permute(0, 3, 1, 2),)])

    own = timed(lay_out_and_classify, 9)[1] / len(clouds)
    for name, build in BASELINES.items():
        model, points = built(build, store).eval(), torch.from_numpy(clouds).mT[..., None]
        theirs = min(
            timed(lambda: logits_of(model, zip(points.split(size))), 2)[1] / len(clouds)  # noqa: B023
            for size in (1, 4, 16)
        )
        detail = f"{1e3 * own:.2f} against {1e3 * theirs:.1f} ms"
        yield Result(f"speed ÷ {name}", theirs / own, 20 if name == "DGCNN" else None, detail=detail)


def built(build, store):
    torch.manual_seed(0)
    return build(len(store.classes)).to(memory_format=torch.channels_last)


def ours(store, minutes, scratch):
    """The minutes really taken, and the test accuracy, with the default epochs cut down to `minutes`."""
    epochs = round(resolve_settings(store)[0]["epochs"] * minutes / MINUTES[-1])
    with chdir(scratch):
        began = time.process_time()
        run = pgitool.train_cls(store, epochs=epochs, workers=1, device="cpu")
        return (time.process_time() - began) / 60, pgitool.eval_cls(store, run)["accuracy"]


class Baseline:
    """What `Stepper` needs of a task."""

    def __init__(self, model):
        self.model = model

    def loss(self, batch):
        return F.cross_entropy(self.model(batch[0]), batch[1], label_smoothing=0.2)

    def matrices(self):
        return hidden_matrices(self.model)


def in_farthest_order(store, split, orders):
    """[shapes, orders, 3, N, 1] points, and their labels."""
    dataset = pgitool.PgiDataset(store, split)
    clouds = store.upright_points(dataset.rows)[..., :3]
    ordered = [[cloud[farthest_points(cloud, len(cloud), at)].T for at in range(orders)] for cloud in clouds]
    return torch.from_numpy(np.array(ordered))[..., None], dataset.labels


def baseline(store, name, minutes):
    """Train until the processor's time is up, with the whole schedule fitted to it; then score."""
    keep_freed_memory()
    points, labels = in_farthest_order(store, "train", ORDERS)
    task, schedule = Baseline(built(BASELINES[name], store)), Schedule(1, weight_decay=0.1)
    stepper, began, seconds = Stepper(task, schedule, torch.device("cpu")), time.process_time(), 60 * minutes
    for rows in (
        rows for _ in count() for rows in torch.randperm(len(labels)).tensor_split(len(labels) // BATCH)
    ):
        if (spent := time.process_time() - began) >= seconds:
            break
        batch = AUGMENT(points[rows, torch.randint(ORDERS, rows.shape)]), labels[rows]
        stepper.step(batch, schedule.factor(int(100 * spent), 100 * seconds))
    points, labels = in_farthest_order(store, "test", 1)
    predicted = logits_of(task.model.eval(), zip(points[:, 0].split(8))).argmax(dim=1)
    return minutes, (predicted == labels).double().mean().item()


def plot(curves, file):
    """`curves` holds, for each network, pairs of minutes and accuracy: one whole training each."""
    figure = Figure((6.4, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for name, pairs in curves.items():
        minutes, accuracy = np.transpose(pairs)
        axes.plot(minutes, 100 * accuracy, "o-", label=name, linewidth=2.5 if name == OURS else 1.2)
    axes.set(xscale="log", xlabel="Minutes of training on one core", ylabel="Test accuracy, %")
    axes.set_xticks([2, 5, 10, 17], ["2", "5", "10", "17"], minor=False)
    axes.set_xticks([], minor=True)
    axes.set_title("ModelNet40, 1,024 random points", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(file)
