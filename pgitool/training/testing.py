"""What every task checks before it applies a run to a store."""

import os
from dataclasses import replace

import numpy as np

from pgitool.errors import PgiError
from pgitool.report import log
from pgitool.settings import Encoding, Sampling
from pgitool.store.store import Store
from pgitool.training.runs import Run, finished_run

RunLike = Run | str | os.PathLike[str] | None


def require_run(task: str, store: Store | None, run: RunLike) -> Run:
    """`run`, or else the last finished run of `task` on `store` (None: on any), whose encoding it has."""
    found = finished_run(task, store, run.folder if isinstance(run, Run) else run)
    if found is None:
        on, name = (f" on {store.path}", f" {store.quoted}") if store is not None else ("", "")
        raise PgiError(
            f"runs/ has no finished run{on}; run `pgitool train {task}{name}`, or name one with --run"
        )
    if store is not None:
        require_encoding(store, found)
        trained = Sampling(**found.settings["sampling"])
        if (trained.points, trained.method) != (store.sampling.points, store.sampling.method):
            log.warning("The run was trained on points sampled otherwise, with %s", trained.options())
    return found


def require_encoding(store: Store, run: Run) -> None:
    """Refuse a store that lacks the kind of image or vector that `run` was trained on."""
    if run.settings["encoding"] is None:
        return
    name, needed = run.settings["pgi"], Encoding(**run.settings["encoding"])
    exists = name in store.encodings + store.embeddings
    if not exists or replace(store.encoding(name), seed=needed.seed) != needed:
        command = (
            f"pgitool encode {store.quoted} {needed.options(name, run.encoder_file)}"
            + " --overwrite" * exists
        )
        raise PgiError(f"{store.path} lacks the encoding that {run.folder} was trained on; run `{command}`")
    log.info("Using the encoding %s, as the run did", name)


def unseen_rows(store: Store, run: Run, rows: np.ndarray) -> np.ndarray:
    """Those of the labelled test `rows` that the run was not trained on; at least one."""
    if not len(rows):
        raise PgiError(
            f"{store.path} has no labelled test shapes; add files as <class>/test/<file>, "
            "then run `pgitool sample` and `pgitool encode` again"
        )
    seen = run.has_seen(store, rows)
    if seen.all():
        raise PgiError(f"{run.folder} has seen every test shape of {store.path}; test it on others")
    return rows[~seen]
