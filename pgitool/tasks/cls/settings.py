"""From the options of `train cls` to everything that decides a run's weights, apart from its shapes."""

from dataclasses import asdict, replace
from typing import Any

from pgitool.data.augment import Augmentation
from pgitool.data.splits import labelled_rows
from pgitool.errors import PgiError
from pgitool.geometry.layout import smallest_side
from pgitool.models.cls.classifiers import CLASSIFIERS, Classifier
from pgitool.models.cls.window_net import WindowNet
from pgitool.models.layers.stem import SIDE
from pgitool.report import log
from pgitool.settings import MAX_BATCH, MIN_BATCH, check_choice, check_range
from pgitool.store.store import Store
from pgitool.training.stepper import Schedule
from pgitool.weights.files import Weights, shipped, stored_weights

MAX_DEFAULT_EPOCHS = 200
JOINT_EFFORT = 0.1  # a joint step costs over ten times a frozen one


def resolve_settings(
    store: Store,
    model: str | None = None,
    pgi: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    joint: bool = False,
    batch: int | None = None,
) -> tuple[dict[str, Any], Weights | None]:
    """The settings, and the pre-trained weights that the run's inputs pass through, if there are any."""
    model = model or ("vector-head" if pgi in store.embeddings else "moment-net")
    check_choice("model", model, tuple(CLASSIFIERS))
    kind = CLASSIFIERS[model]
    network, augmentation = dict(kind.arguments), Augmentation(**kind.augmentation)
    encoding = encoder = None
    if joint:
        encoder, side = _joint_start(store, model, pgi)
        unfolder = encoder.arguments("unfolder", "pgitool train paranet")
        network = {"classifier": network, "unfolder": unfolder, "resolution": side}
        # The unfolder cannot part a dropped point from its twin, and would be punished for it.
        augmentation = replace(augmentation, rearrange=False, dropout=0.0)
    elif kind.reads == "points":
        if pgi is not None:
            raise PgiError(f"{model} reads points, not an encoding; drop --pgi")
        side = None
    else:
        pgi = _choose_encoding(store, model, pgi)
        encoding, side = store.encoding(pgi), store.encoding(pgi).resolution
        encoder = stored_weights(store, pgi)
        if kind.reads == "vectors":
            network["width"] = encoding.width
    variant = (
        f"{model} at {side}², not the paper's {kind.resolution}²"
        if kind.resolution not in (None, side)
        else None
    )
    if variant:
        log.info("This run is a variant: %s", variant)

    if issubclass(kind.network, WindowNet) and side is not None and side > SIDE:
        log.info("%s looks at %d² of the %d² pixels, and so may not see every point", model, SIDE, side)

    shapes = int((store.summary["draw"][labelled_rows(store, "train")] == 0).sum())
    epochs = _default_epochs(kind, joint, shapes) if epochs is None else epochs
    schedule = Schedule(epochs, seed or 0, weight_decay=kind.weight_decay)
    if batch is None:
        batch = 64 if shapes >= 2000 and not joint and kind.resolution is None else 32
    check_range("batch", batch, MIN_BATCH, MAX_BATCH)
    return {
        "model": model,
        "variant": variant,
        "joint": joint,
        "network": network,
        "classes": store.classes,
        **store.provenance(pgi if encoding else None),
        "pgi": pgi,
        "encoder": encoder and encoder.hash,
        "epochs": schedule.epochs,
        "seed": schedule.seed,
        "batch": batch,
        "points": kind.points,
        "label_smoothing": 0.2,
        "augmentation": asdict(augmentation),
        "muon": kind.muon,
        "schedule": asdict(schedule),
    }, encoder


def _default_epochs(kind: Classifier, joint: bool, shapes: int) -> int:
    """Small sets need more passes, and large ones more steps: the work grows with the square root."""
    effort = kind.effort * (JOINT_EFFORT if joint and kind.resolution is None else 1)
    return min(max(round(effort / shapes**0.5), 2), MAX_DEFAULT_EPOCHS)


def _choose_encoding(store: Store, model: str, name: str | None) -> str:
    kind = CLASSIFIERS[model]
    if kind.reads == "vectors":
        return store.choose_embedding(name)
    return store.choose_encoding(name, kind.resolution)


def _joint_start(store: Store, model: str, pgi: str | None) -> tuple[Weights, int]:
    """The unfolder's first weights and the resolution: the Off-IO encoding `pgi`'s, or the defaults."""
    kind = CLASSIFIERS[model]
    if kind.reads != "images":
        raise PgiError(f"{model} reads no images, so there is nothing to train jointly; drop --joint")
    if pgi is None:
        log.info("Starting the unfolder from the shipped Off-IO weights")
        return shipped("off-io"), kind.resolution or smallest_side(store.sampling.points)
    encoding, weights = store.encoding(pgi), stored_weights(store, pgi)
    if encoding.mode != "off-io" or weights is None:
        raise PgiError(f"--joint starts from an Off-IO encoding, and {pgi} is none; drop --pgi")
    return weights, encoding.resolution
