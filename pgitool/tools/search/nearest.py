"""`pgitool search QUERY`."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pgitool.encoders import load_encoder
from pgitool.errors import PgiError
from pgitool.pipeline.query import read_query
from pgitool.report import Progress, silent
from pgitool.settings import MAX_RESULTS, check_range
from pgitool.store.store import Store, open_store
from pgitool.tools.search.library import Library, Member


@dataclass(frozen=True)
class Hit:
    shape: Member
    similarity: float  # the cosine; 1 is the same vector


def search(
    query: str | os.PathLike[str],
    store: Store | str | os.PathLike[str] | None = None,
    *,
    top: int = 10,
    name: str | None = None,
    up: str | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> list[Hit]:
    """The shapes nearest to `query`: a file, or else a name in the store, which is not listed itself."""
    check_range("top", top, 1, MAX_RESULTS)
    library, own = Library(open_store(store), name, device, progress), -1
    if Path(query).is_file():
        vector = _file_vector(library, Path(query), up, device)
    else:
        own = _position(library, os.fspath(query))
        vector = library.vectors(np.array([own]))[0]
    similarities, positions = library.index.search(vector[None], top + 1)
    found = zip(positions[0].tolist(), similarities[0].tolist(), strict=True)
    return [Hit(library.member(at), similarity) for at, similarity in found if at not in (own, -1)][:top]


def _file_vector(library: Library, path: Path, up: str | None, device: str | None) -> np.ndarray:
    from pgitool.weights.files import stored_weights  # a search by name needs no torch

    store, encoding = library.store, library.store.encoding(library.name)
    cloud = read_query(path, 0, store.sampling, up or store.common_up).upright
    weights = stored_weights(store, library.name)
    with load_encoder(encoding.mode).prepared(len(cloud), encoding, device, weights) as encode:
        return encode([cloud])[0][0]


def _position(library: Library, query: str) -> int:
    """The shape whose name is, or else ends in, `query`. `name#7` is item 7 of a packed file."""
    names, items = (library.store.summary[key][library.rows] for key in ("name", "item"))
    stem, _, item = query.rpartition("#")
    packed = (names == stem) & (items == (int(item) if item.isdecimal() else -1))
    for matches in (names == query, packed, np.strings.endswith(names, f"/{query}")):
        found = np.flatnonzero(matches)
        if len(found) == 1:
            return int(found[0])
        if len(found):
            files = (f"{library.store.source_file(library.rows[at])}#{items[at]}" for at in found[:3])
            some = ", ".join(file.removesuffix("#0") for file in files)
            raise PgiError(
                f"{query} names {len(found)} shapes, such as {some}; give its full name, or its file"
            )
    raise PgiError(
        f"{query} is neither a file nor a name in {library.store.path}; its names are like {names[0]}"
    )
