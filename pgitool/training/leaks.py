"""What a run records about its training shapes, and which shapes of a store it has therefore seen."""

import hashlib
import json
import zlib
from contextlib import suppress
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from pgitool.data.splits import among, stored_fingerprints
from pgitool.errors import PgiError, ShapeError
from pgitool.geometry.copies import NO_LABEL, copied
from pgitool.geometry.fingerprint import fingerprint
from pgitool.io.read import READERS, load_shape
from pgitool.report import log
from pgitool.store.location import places
from pgitool.store.store import Store, is_store
from pgitool.weights import fingerprints
from pgitool.weights.files import Weights

if TYPE_CHECKING:
    from pgitool.training.runs import Run


def training_record(store: Store, rows: np.ndarray, *starts: Weights | None) -> dict[str, list[str]]:
    """The metadata by which weights recognise `rows`, and the shapes of the weights that they start from."""
    hashes, shapes = set(store.summary["hash"][rows].tolist()), [_shapes(store, rows)]
    for start in filter(None, starts):
        hashes |= start.trained_on
        shapes.append(_training_shapes(start, [store]))
        shapes[-1]["label"] = NO_LABEL  # its classes were others
    return {"trained_on": sorted(hashes), "fingerprints": fingerprints.to_text(np.concatenate(shapes))}


def seen(trained: "Run | Weights", store: Store, rows: np.ndarray, turned: bool = False) -> np.ndarray:
    """Which `rows` a finished run or its weights were trained on, as those files or as copies.

    Copies may differ in format, scale, position and the order or direction of the axes. With `turned`, for a
    run that ignores pose, they may also be turned or mirrored in any way.
    """
    weights = trained if isinstance(trained, Weights) else Weights.read(trained.folder)
    found, stores = among(store.summary["hash"][rows], weights.trained_on), [store]
    if not isinstance(trained, Weights):
        old = "fingerprints" not in weights.about
        found |= _listed(trained, store, rows, any_suffix=old)
        if old and not trained.is_on(store):
            stores += _stores_of(trained)
    known = _training_shapes(weights, stores)
    if weights.about.get("task") != "cls":
        known["label"] = NO_LABEL
    prints, labels = _fingerprints(store, rows), _class_keys(store, rows)
    return found | copied(fingerprints.unpack(known), known["label"], prints, labels, turned)


def describe_rows(store: Store, rows: np.ndarray) -> bytes:
    """The content of `trained-as.txt`: for each row its digest, a hash of its identity, and its labels."""
    names = ("digest", "label", "parts_hash", "source", "name", "item")
    lines = []
    for digest, label, parts, *identity in zip(
        *(store.summary[n][rows].tolist() for n in names), strict=True
    ):
        labels = f"{label}/{parts[:16]}" if parts else label
        lines.append(f"{digest:016x} {_identity_key(*identity)} {labels}\n")
    return "".join(lines).encode()


def _identity_key(source: int, name: str, item: int) -> str:
    return hashlib.sha256(json.dumps([source, name, item]).encode()).hexdigest()[:16]


def _listed(run: "Run", store: Store, rows: np.ndarray, any_suffix: bool) -> np.ndarray:
    """Which rows have the points of a training row, or in the run's own store its name."""
    if "shapes" not in run.settings:
        return np.zeros(len(rows), bool)
    file = run.folder / "trained-as.txt"
    text = file.read_bytes() if file.exists() else b""
    if hashlib.sha256(text).hexdigest() != run.settings["shapes"]:
        raise PgiError(f"{file} is missing or damaged; restore it, or train again")
    known, own = set(text.decode().split()), run.is_on(store)
    columns = (store.summary[name][rows].tolist() for name in ("digest", "source", "name", "item"))
    found = []
    for digest, source, name, item in zip(*columns, strict=True):
        stem = name.removesuffix(PurePosixPath(name).suffix)
        names = [name, *(stem + suffix for suffix in READERS if any_suffix)] if own else []
        keys = [f"{digest:016x}", *(_identity_key(source, spelling, item) for spelling in names)]
        found.append(not known.isdisjoint(keys))
    return np.array(found, bool)


def _stores_of(run: "Run") -> list[Store]:
    """The store that the run was trained on, if it can still be read."""
    for place in places(run.record["store"], run.folder):
        with suppress(PgiError):
            if is_store(place) and (store := Store(place)).summary:
                return [store]
    return []


def _training_shapes(weights: Weights, stores: list[Store]) -> np.ndarray:
    """Weights of 0.2.0 list only hashes, which are looked up among the shipped shapes and in `stores`."""
    if "fingerprints" in weights.about:
        return fingerprints.from_text(weights.about["fingerprints"])
    wanted, shipped = fingerprints.keys(weights.trained_on), fingerprints.shipped_records()
    found = shipped[np.isin(shipped["key"], wanted)]
    for store in stores:
        rows = np.flatnonzero(store.good)
        rows = rows[
            np.isin(fingerprints.keys(store.summary["hash"][rows]), np.setdiff1d(wanted, found["key"]))
        ]
        found = np.concatenate([found, _shapes(store, rows)])
    if lost := len(np.setdiff1d(wanted, found["key"])):
        log.warning(
            "%s has no fingerprints of %d training shapes, so copies of them in other files may be scored; "
            "train again to record them",
            weights.origin,
            lost,
        )
    return found


def _shapes(store: Store, rows: np.ndarray) -> np.ndarray:
    rows = rows[store.summary["draw"][rows] == 0]
    return fingerprints.pack(
        store.summary["hash"][rows], _class_keys(store, rows), _fingerprints(store, rows)
    )


def _class_keys(store: Store, rows: np.ndarray) -> np.ndarray:
    """A number for each row's class that is the same in every store."""
    keys = [zlib.crc32(name.encode()) >> 1 for name in store.classes]
    return np.array([*keys, NO_LABEL])[store.summary["label"][rows]]


def _fingerprints(store: Store, rows: np.ndarray) -> np.ndarray:
    """Those that a store of 0.2.0 lacks are taken from its source files, where these are unchanged."""
    prints, summary = stored_fingerprints(store, rows), store.summary
    if lacking := np.flatnonzero(~prints.any(axis=1)).tolist():
        log.info("Reading %d source files for fingerprints; `pgitool sample` would store them", len(lacking))
    for at, row in zip(lacking, rows[lacking].tolist(), strict=True):
        with suppress(ShapeError):
            shape, content = load_shape(store.source_file(row), int(summary["item"][row]))
            if content == summary["hash"][row]:
                prints[at] = fingerprint(shape, int(summary["up"][row]))
    return prints
