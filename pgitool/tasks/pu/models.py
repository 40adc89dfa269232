"""What an upsampling model provides, and loading a trained one."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any, Protocol, cast

import numpy as np
import torch

from pgitool.devices import pick_device
from pgitool.geometry.patches import Graph
from pgitool.memory import keep_freed_memory
from pgitool.report import log
from pgitool.settings import check_choice
from pgitool.store.store import Store
from pgitool.tasks.pu.settings import MODELS
from pgitool.tasks.pu.truth import Truth
from pgitool.training.runs import finished_run
from pgitool.training.stepper import Schedule
from pgitool.weights.files import Weights, shipped

SHIPPED = "upsampler"

Densify = Callable[[Graph, int], tuple[np.ndarray, np.ndarray]]
"""From a graph and a total: so many points, and the graph point nearest to each."""


class Model(Protocol):
    BATCH: int  # patches a step
    STEPS: int  # an epoch
    SCHEDULE: Schedule
    MAX_RATIO: int  # of one pass; larger ratios take several
    KEEPS_INPUT: bool  # whether the output starts with the input points, moved only to remove noise

    def build(self) -> torch.nn.Module:
        """The untrained network."""

    def matrices(self, net: Any) -> list[torch.nn.Parameter]:
        """The weights that Muon trains."""

    def loss(self, net: Any, shapes: Sequence[Truth], rng: np.random.Generator) -> torch.Tensor:
        """The loss on one new patch of each shape."""

    def densify(self, net: Any, graph: Graph, total: int) -> tuple[np.ndarray, np.ndarray]:
        """See `Densify`."""


@dataclass(frozen=True)
class Method:
    """A way to upsample, ready to run."""

    name: str
    densify: Densify
    max_ratio: int
    keeps_input: bool
    trained_on: frozenset[str] = field(default=frozenset(), repr=False)  # content hashes


def load_model(name: str) -> Model:
    check_choice("model", name, tuple(MODELS))
    return cast(Model, import_module(MODELS[name]))


def load_upsampler(
    run: str | os.PathLike[str] | None = None, store: Store | None = None, device: str | None = None
) -> Method:
    """The network of `run`; else of the last finished run on a given `store`; else the shipped one."""
    found = finished_run("pu", store, run) if run is not None or store is not None else None
    if found is None:
        log.info("Using the shipped weights")
    weights = shipped(SHIPPED) if found is None else Weights.read(found.folder)
    model = load_model(weights.about.get("settings", {}).get("model"))
    keep_freed_memory()
    net = model.build()
    weights.load_into(net)
    densify = partial(model.densify, net.to(pick_device(device)).eval())
    name = "shipped weights" if found is None else str(found.folder)
    return Method(name, densify, model.MAX_RATIO, model.KEEPS_INPUT, frozenset(weights.trained_on))
