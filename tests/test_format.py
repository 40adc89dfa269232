import json
import shutil

import jsonschema
import pytest
import zarr
from toys import ROOT

import pgitool


def validator(name):
    return jsonschema.Draft202012Validator(json.loads((ROOT / f"schemas/{name}.schema.json").read_text()))


@pytest.mark.parametrize("path", sorted((ROOT / "schemas/examples").iterdir()), ids=lambda path: path.stem)
def test_schema_examples(path):
    schema, verdict = path.stem.split(".")
    assert validator(schema).is_valid(json.loads(path.read_text())) == (verdict == "valid")


def test_what_we_write_fits_the_schemas(store):
    group = zarr.open_group(store, mode="r")
    validator("store").validate(group.attrs["pgi"])
    validator("encoding").validate(group["pgi/direct-8"].attrs["pgi"])
    for seal in [*group["shapes/seal"][:], *group["pgi/direct-8/seal"][:]]:
        validator("seal").validate(json.loads(seal))
    validator("run").validate(json.loads((pgitool.train_cls(epochs=1).folder / "run.json").read_text()))


def test_a_version_1_store_and_run_still_open(tmp_path):
    """The archive was written by the first release. Never make it again."""
    shutil.unpack_archive(ROOT / "tests/fixtures/version-1.zip", tmp_path)
    assert pgitool.verify() == []
    found = pgitool.info()
    assert (found["shapes"], found["removed"], len(found["failed"])) == (24, 1, 1)
    assert [encoding["coverage"] for encoding in found["encodings"].values()] == [1, 1]
    assert pgitool.eval_cls()["accuracy"] == 1
    assert pgitool.sample("meshes", "out.zarr", points=64, draws=2).unchanged == 24
    assert pgitool.encode().encoded == 0
