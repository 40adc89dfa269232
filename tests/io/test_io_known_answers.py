"""Awkward files with known answers, which are kept beside the repository."""

import json
from pathlib import Path

import numpy as np
import pytest
from io_samples import area

from pgitool.errors import ShapeError
from pgitool.geometry.shapes import Mesh
from pgitool.io.read import read_shape
from pgitool.pipeline.sources.folders import discover

INPUTS = Path(__file__).resolve().parents[3] / "shared" / "inputs"


@pytest.mark.skipif(not INPUTS.is_dir(), reason="the files with known answers are not in ../shared/inputs")
def test_known_answers():
    answers = json.loads((INPUTS / "expected.json").read_text())
    assert [entry.name for entry in discover(INPUTS).entries] == sorted(answers)
    for name, answer in answers.items():
        if answer["kind"] == "refuse":
            with pytest.raises(ShapeError, match=name):
                read_shape(INPUTS / name)
            continue
        shape = read_shape(INPUTS / name)
        if answer["kind"] == "mesh":
            once = Mesh(shape.vertices, np.unique(np.sort(shape.faces), axis=0))
            assert area(once) == pytest.approx(answer["area"], rel=1e-5, abs=0), name
            points = shape.vertices[shape.faces.ravel()]
        else:
            points = shape.points
            assert (len(points), shape.normals is not None) == (answer["count"], answer["normals"]), name
        box = np.array([answer["min"], answer["max"]])
        tolerance = 1e-5 * np.linalg.norm(box[1] - box[0])
        assert np.abs([points.min(axis=0), points.max(axis=0)] - box).max() <= tolerance, name
