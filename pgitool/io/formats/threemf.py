"""3MF: the items of the build, through trimesh."""

import io
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from pgitool.geometry.shapes import Shape
from pgitool.io.archives import check_members
from pgitool.io.assembly import MAX_PLACEMENTS, Piece, joined_pieces
from pgitool.io.checks import checked_indices
from pgitool.io.isolated import isolated
from pgitool.io.limits import check_limit
from pgitool.io.options import ReadOptions


def read(data: bytes, path: Path, options: ReadOptions) -> Shape:
    pieces = isolated("3MF", _pieces, data)
    with np.errstate(all="ignore"):  # What is not finite is refused.
        return joined_pieces(pieces)


def _pieces(data: bytes) -> list[Piece]:
    import networkx
    from trimesh import graph
    from trimesh.exchange.threemf import load_3MF

    walk = graph.multigraph_paths

    def walk_all(G: Any, source: str) -> Any:
        """trimesh's own limit on its steps silently leaves out instances of instances."""
        visits = Counter([source])
        for node in networkx.topological_sort(G):
            for _, child in G.out_edges(node):
                visits[child] += visits[node]
        check_limit(visits.total(), MAX_PLACEMENTS, "placed objects")
        return walk(G, source, cutoff=visits.total() + 1)

    check_members(zipfile.ZipFile(io.BytesIO(data)), len(data))
    with patch.object(graph, "multigraph_paths", walk_all):
        scene = load_3MF(io.BytesIO(data))
    places: dict[str, list[np.ndarray]] = {}
    for item in scene["graph"]:
        places.setdefault(item["geometry"], []).append(item["matrix"])
    meshes = {name: scene["geometry"][name] for name in places if name in scene["geometry"]}
    return [
        Piece(
            mesh["vertices"],
            checked_indices(mesh["faces"], len(mesh["vertices"])),
            np.array(places[name]),
            name,
        )
        for name, mesh in meshes.items()
    ]
