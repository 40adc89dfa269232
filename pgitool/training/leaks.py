"""What a run records about its training shapes, and which shapes of a store it has therefore seen."""

import hashlib
import json
import zlib
from contextlib import suppress
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from pgitool.data.splits import among
from pgitool.errors import PgiError
from pgitool.geometry.copies import NO_LABEL, TELLING_SHARE, copied
from pgitool.geometry.frames import TO_Z_UP
from pgitool.geometry.sampled import sampled_from
from pgitool.geometry.shapes import Mesh
from pgitool.geometry.surface import Surface
from pgitool.io.formats import known_suffixes
from pgitool.pipeline.originals import is_mesh, row_fingerprints, source_shape, stored_points
from pgitool.report import log
from pgitool.store.location import places
from pgitool.store.store import Store, is_store
from pgitool.weights import fingerprints
from pgitool.weights.files import Weights

if TYPE_CHECKING:
    from pgitool.training.runs import Run

MOST_CLOUDS = 50_000  # to fit to meshes, at about 10 ms each


def training_record(store: Store, rows: np.ndarray, *starts: Weights | None) -> dict[str, list[str]]:
    """The metadata by which weights recognise `rows`, and the shapes of the weights that they start from."""
    hashes, shapes = set(store.summary["hash"][rows].tolist()), [_packed(store, rows)]
    for start in filter(None, starts):
        hashes |= start.trained_on
        shapes.append(_records(start, [store]))
        shapes[-1]["label"] = NO_LABEL  # its classes were others
    return {"trained_on": sorted(hashes), "fingerprints": fingerprints.to_text(np.concatenate(shapes))}


def seen(trained: "Run | Weights", store: Store, rows: np.ndarray, turned: bool = False) -> np.ndarray:
    """Which `rows` a finished run or its weights were trained on, as those files or as copies.

    Copies may differ in format, scale, position and the order or direction of the axes. With `turned`, for a
    run that ignores pose, they may also be turned or mirrored in any way. A cloud and the mesh that it was
    sampled from are copies too, while the run's store and that mesh's file can be read.
    """
    weights = trained if isinstance(trained, Weights) else Weights.read(trained.folder)
    found, stores = among(store.summary["hash"][rows], weights.trained_on), [store]
    if not isinstance(trained, Weights):
        found |= _listed(trained, store, rows, any_suffix="fingerprints" not in weights.about)
        stores += [] if trained.is_on(store) else _stores_of(trained)
    known, classifies = _records(weights, stores), weights.about.get("task") == "cls"
    if not classifies:
        known["label"] = NO_LABEL
    prints, labels = row_fingerprints(store, rows), _class_keys(store, rows)
    found |= copied(fingerprints.unpack(known), known["label"], prints, labels, turned)
    for other in stores:
        taught = _rows_of(other, fingerprints.keys(weights.trained_on))
        unrecorded = ~np.isin(fingerprints.keys(other.summary["hash"][taught]), known["key"])
        as_points = taught[unrecorded | ~is_mesh(other, taught)]
        clouds = _samples(store, rows[~found & ~is_mesh(store, rows)], other, taught, classifies)[0]
        meshes = _samples(other, as_points, store, rows[~found], classifies)[1]
        found |= np.isin(rows, np.r_[clouds, meshes])
    return found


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
    suffixes = known_suffixes() if any_suffix else []
    columns = (store.summary[name][rows].tolist() for name in ("digest", "source", "name", "item"))
    found = []
    for digest, source, name, item in zip(*columns, strict=True):
        stem = name.removesuffix(PurePosixPath(name).suffix)
        names = [name, *(stem + suffix for suffix in suffixes)] if own else []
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


def _records(weights: Weights, stores: list[Store]) -> np.ndarray:
    """Weights of 0.2.0 list only hashes, which are looked up among the shipped shapes and in `stores`."""
    if "fingerprints" in weights.about:
        return fingerprints.from_text(weights.about["fingerprints"])
    wanted, shipped = fingerprints.keys(weights.trained_on), fingerprints.shipped_records()
    found = shipped[np.isin(shipped["key"], wanted)]
    for store in stores:
        rows = _rows_of(store, np.setdiff1d(wanted, found["key"]))
        found = np.concatenate([found, _packed(store, rows)])
    if lost := len(np.setdiff1d(wanted, found["key"])):
        log.warning(
            "%s has no fingerprints of %d training shapes, so copies of them in other files may be scored; "
            "train again to record them",
            weights.origin,
            lost,
        )
    return found


def _packed(store: Store, rows: np.ndarray) -> np.ndarray:
    rows = rows[store.summary["draw"][rows] == 0]
    return fingerprints.pack(
        store.summary["hash"][rows], _class_keys(store, rows), row_fingerprints(store, rows)
    )


def _class_keys(store: Store, rows: np.ndarray) -> np.ndarray:
    """A number for each row's class that is the same in every store."""
    keys = [zlib.crc32(name.encode()) >> 1 for name in store.classes]
    return np.array([*keys, NO_LABEL])[store.summary["label"][rows]]


def _rows_of(store: Store, keys: np.ndarray) -> np.ndarray:
    """The first draws of the files with these keys."""
    rows = np.flatnonzero(store.good & (store.summary["draw"] == 0))
    return rows[np.isin(fingerprints.keys(store.summary["hash"][rows]), keys)]


def _samples(
    cloud_store: Store, clouds: np.ndarray, mesh_store: Store, rows: np.ndarray, classifies: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of one of `clouds` and a mesh among `rows`, on which its stored points lie."""
    meshes = rows[is_mesh(mesh_store, rows)]
    if not len(clouds) or not len(meshes):
        return clouds[:0], meshes[:0]
    if len(clouds) > MOST_CLOUDS:
        log.warning("Not checking whether clouds were sampled from meshes: there are over %d", MOST_CLOUDS)
        return clouds[:0], meshes[:0]

    def surface_of(mesh: int) -> Surface | None:
        shape, up = source_shape(mesh_store, meshes[mesh]), mesh_store.summary["up"][meshes[mesh]]
        return Surface(Mesh(shape.vertices @ TO_Z_UP[up].T, shape.faces)) if isinstance(shape, Mesh) else None

    pairs = sampled_from(stored_points(cloud_store, clouds), row_fingerprints(mesh_store, meshes), surface_of)
    cloud, mesh = np.array(list(pairs), int).reshape(-1, 2).T
    clouds, meshes = clouds[cloud], meshes[mesh]
    labels = np.array([_class_keys(cloud_store, clouds), _class_keys(mesh_store, meshes)])
    across = (labels[0] != labels[1]) & (labels != NO_LABEL).all(axis=0)
    if classifies and across.sum() > TELLING_SHARE * len(across):  # size is what tells these classes apart
        return clouds[:0], meshes[:0]
    return clouds, meshes
