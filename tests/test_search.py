import json
import sys
from pathlib import Path

import numpy as np
import pytest
from toys import toy, write_folder, write_mesh

import pgitool
from pgitool import Mesh, PgiError
from pgitool.tools.search import index


def test_search_by_name_and_by_file(store, command):
    assert "--mode pe-net" in command("search", "box/test/6.off", code=1).stderr
    command("encode", "--mode", "pe-net")
    by_name = json.loads(command("search", "box/test/6.off", "--top", 3, "--json").stdout)["results"]
    assert [hit["label"] for hit in by_name] == ["box"] * 3
    itself, *others = pgitool.search("meshes/box/test/6.off", top=4)
    assert (itself.shape.name, itself.similarity) == ("box/test/6.off", pytest.approx(1, abs=1e-4))
    assert [hit.shape.name for hit in others] == [hit["name"] for hit in by_name]
    assert len(pgitool.search("box/test/6.off", top=100)) == 23
    assert "names 3 shapes" in command("search", "6.off", code=1).stderr
    assert "neither a file nor a name" in command("search", "nope.off", code=1).stderr
    command("search", code=2)


def test_duplicates_are_found_across_formats_scales_and_splits(command):
    write_folder(Path("m"), 1, 0)
    box, rod = toy("box"), toy("rod")
    write_mesh(Path("m/box/test/copy.stl"), Mesh(box.vertices * 25.4 + 7, box.faces[::-1]))
    write_mesh(Path("m/box/test/longer.off"), Mesh(box.vertices * [1.5, 1, 1], box.faces))
    write_mesh(Path("m/rod/train/copy.off"), rod)
    pgitool.sample("m", "out.zarr")
    pgitool.encode(mode="pe-net")
    assert [(pair.first.name, pair.second.name, pair.straddles) for pair in pgitool.find_duplicates()] == [
        ("box/test/copy.stl", "box/train/0.off", True),
        ("rod/train/0.off", "rod/train/copy.off", False),
    ]
    assert "2 pairs; 1 straddle" in command("search", "--duplicates", "out.zarr").stdout


def test_both_kinds_of_index_agree_with_plain_cosines(monkeypatch):
    rng = np.random.default_rng(0)
    vectors = (3 + rng.normal(size=(3000, 6)) @ rng.normal(size=(6, 32))).astype(np.float32)
    unit = vectors - vectors.mean(axis=0)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    cosines = unit[:50] @ unit.T
    for limit, tolerance in ((10**6, 1e-4), (100, 0.01)):
        monkeypatch.setattr(index, "EXACT_BELOW", limit)
        built = index.VectorIndex.from_bytes(index.VectorIndex.build(3000, vectors.__getitem__).to_bytes())
        similarity, positions = built.search(vectors[:50], 5)
        np.testing.assert_allclose(similarity, -np.sort(-cosines)[:, :5], atol=tolerance)
        np.testing.assert_allclose(similarity, np.take_along_axis(cosines, positions, 1), atol=tolerance)


def test_a_large_index_is_kept_until_the_shapes_change(store, command, monkeypatch):
    monkeypatch.setattr(index, "EXACT_BELOW", 10)
    monkeypatch.setattr(index, "DIMENSIONS", 8)
    pgitool.encode(mode="pe-net", weights=pgitool.train_cls(model="pe-net-256", epochs=1).folder)
    assert "Indexing" in command("search", "box/test/6.off").stderr
    assert "Indexing" not in command("search", "box/test/6.off").stderr
    write_mesh(Path("meshes/box/test/twin.off"), toy("box", 6))
    pgitool.sample("meshes", store, points=64)
    assert "pgitool encode" in command("search", "box/test/6.off", code=1).stderr
    pgitool.encode(mode="pe-net")
    assert pgitool.search("box/test/6.off")[0].shape.name == "box/test/twin.off"


def test_without_faiss_the_message_has_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(PgiError, match="pip install faiss-cpu"):
        index.VectorIndex.from_bytes(b"")
