"""Retrieval on ModelNet10, and the index at a million vectors."""

import tempfile
import time

import numpy as np

import pgitool
from benchmarks.common import Result, timed
from pgitool.data.splits import among, split_rows
from pgitool.tools.search.index import BLOCK, VectorIndex
from pgitool.weights.files import shipped

SIZE, QUERIES, TOP = 1_000_000, 100, 10


def run(data):
    with tempfile.TemporaryDirectory() as scratch:
        pgitool.sample(data / "modelnet10", f"{scratch}/s.zarr")
        pgitool.encode(f"{scratch}/s.zarr", "pe-net")
        yield from measure(pgitool.open_store(f"{scratch}/s.zarr"))


def measure(store):
    vectors = store.read_encoded("pe-net", ["vector"], np.arange(len(store)))["vector"]
    test = split_rows(store, "test")
    test = test[~among(store.summary["hash"][test], shipped("pe-net").trained_on)]
    yield retrieval(vectors[test], store.summary["label"][test])
    yield from million(vectors)


def retrieval(vectors, labels):
    """Each test shape against all the others."""
    ranks = VectorIndex.build(len(vectors), vectors.__getitem__).search(vectors, len(vectors))[1]
    others = ranks[ranks != np.arange(len(ranks))[:, None]].reshape(len(ranks), -1)
    right = labels[others] == labels[:, None]
    precision = right.cumsum(axis=1) / np.arange(1, len(ranks))
    mean = ((precision * right).sum(axis=1) / right.sum(axis=1)).mean()
    return Result("ModelNet10 test: mAP", mean, detail=f"nearest is right for {right[:, 0].mean():.3f}")


def million(real):
    """PE-Net is additive, so a blend of three shapes' vectors is about that of the three in one scene."""
    rng = np.random.default_rng(0)
    parts = rng.integers(len(real), size=(3, SIZE + QUERIES))
    shares = rng.dirichlet([1, 1, 1], SIZE + QUERIES).T.astype(np.float32)

    def read(at):
        return sum(real[part[at]] * share[at, None] for part, share in zip(parts, shares, strict=True))

    began = time.perf_counter()
    index = VectorIndex.build(SIZE, read)
    yield Result("a million vectors: seconds to index", time.perf_counter() - began)
    queries, mean = read(SIZE + np.arange(QUERIES)), read(np.arange(0, SIZE, 16)).mean(axis=0)
    found, seconds = timed(lambda: [index.search(query[None], TOP)[1][0] for query in queries])
    yield Result("a million vectors: ms a query", 1e3 * seconds / QUERIES)

    cosines = []
    for start in range(0, SIZE, BLOCK):
        block = read(np.arange(start, min(start + BLOCK, SIZE))) - mean
        cosines.append((queries - mean) @ block.T / np.linalg.norm(block, axis=1))
    exact = np.argpartition(-np.hstack(cosines), TOP, axis=1)[:, :TOP]
    recall = np.mean([len(set(a) & set(b)) / TOP for a, b in zip(found, exact, strict=True)])
    yield Result(f"a million vectors: recall of the exact top {TOP}", recall)
