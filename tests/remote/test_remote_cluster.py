"""`--scheduler`, against real scheduler and worker processes that run in another folder."""

import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
from servers import DaskCluster, closed_port
from toys import contents, toy, write_folder, write_mesh

import pgitool
from pgitool import PgiError, open_store
from pgitool.encoders import MODES, register_encoder
from pgitool.pipeline.encode import EncodeJob
from pgitool.pipeline.runners import worker
from pgitool.pipeline.runners.base import Runner, Workspace
from pgitool.store.writing import WRITER, lock


def staffed(cluster, workers):
    cluster.staff(workers, "--preload", Path(__file__).with_name("worker_faults.py"))
    return cluster.address


@pytest.fixture
def scheduler(dask_cluster):
    return staffed(dask_cluster, 1)


def test_a_killed_worker_changes_nothing(dask_cluster, command):
    """With part labels, which the client numbers, and bad files, whose messages hold relative paths."""
    scheduler = staffed(dask_cluster, 2)
    write_folder(Path("meshes"), 22, 2)
    for number, file in enumerate(sorted(Path("meshes/rod").rglob("*.off"))):
        faces = len(toy("rod").faces)
        file.with_suffix(".seg").write_text("".join(f"{face % 2 + number // 9}\n" for face in range(faces)))
    Path("meshes/box/train/3.off").write_text("OFF\n3 1 0\n")
    Path("meshes/box/train/link.off").symlink_to("nowhere")
    for store, options in (("local.zarr", []), ("fatal.zarr", ["--scheduler", scheduler])):
        said = command("sample", "meshes", store, "--points", 64, "--draws", 2, *options, code=1)
        assert "71 sampled, 2 failed" in said.stdout
        assert "Failed: meshes/box/train/link.off: cannot be read" in said.stderr
        assert "136 encoded" in command("encode", store, *options).stdout
    assert Path("killed").exists()
    assert contents("fatal.zarr") == contents("local.zarr")
    assert open_store("fatal.zarr").header == open_store("local.zarr").header
    assert len(open_store("fatal.zarr").header["parts"]) == 4


def test_updates_and_weights_reach_workers(store, scheduler):
    write_mesh(Path("meshes/box/train/0.off"), toy("box", 99))
    Path("meshes/rod/test/7.off").unlink()
    shutil.copytree(store, "local.zarr")
    for path, address in ((store, scheduler), ("local.zarr", None)):
        report = pgitool.sample("meshes", path, points=64, scheduler=address)
        assert (report.sampled, report.unchanged, report.removed) == (1, 22, 1)
        assert pgitool.encode(path, scheduler=address).encoded == 1
        assert pgitool.encode(path, "off-io", device="cpu", scheduler=address).encoded == 23
    assert contents(store) == contents("local.zarr")
    with pytest.raises(PgiError, match=r"the worker .* cannot use the device 'nope'"):
        pgitool.encode(store, "off-io", seed=1, overwrite=True, device="nope", scheduler=scheduler)
    assert contents(store) == contents("local.zarr")


def test_workers_write_to_s3(store, scheduler, bucket):
    pgitool.sample("meshes", bucket.store, points=64, scheduler=scheduler)
    pgitool.encode(bucket.store, scheduler=scheduler)
    assert contents(bucket.download()) == contents(store)


def test_workers_that_lack_the_files_spoil_nothing(store, scheduler):
    whole = contents(store)
    shutil.copytree("meshes", "unseen")
    with pytest.raises(PgiError, match=r"the worker .* does not see .*unseen/ball"):
        pgitool.sample("unseen", "new.zarr", points=64, scheduler=scheduler)
    assert not Path("new.zarr").exists()

    shutil.move(store, "unseen.zarr")
    for action in (partial(pgitool.sample, "meshes", points=64), pgitool.encode):
        with pytest.raises(PgiError, match=r"does not see the store .*unseen\.zarr"):
            action("unseen.zarr", scheduler=scheduler)
    assert contents("unseen.zarr") == whole


def test_one_file_that_a_worker_lacks_is_not_recorded_as_failed(store, scheduler):
    write_mesh(Path("meshes/ball/train/0-unseen.off"), toy("ball", 99))  # not among the probes
    with pytest.raises(PgiError, match=r"this machine can read: meshes/ball/train/0-unseen\.off"):
        pgitool.sample("meshes", store, points=64, scheduler=scheduler)
    report = pgitool.sample("meshes", store, points=64)
    assert (report.sampled, report.unchanged, report.failed) == (1, 24, [])


def test_other_code_is_refused(store, scheduler, monkeypatch):
    monkeypatch.setattr(worker, "build", lambda: "another pgitool")
    with pytest.raises(PgiError, match="install the same on both"):
        pgitool.encode(store, scheduler=scheduler)


def test_no_dask_no_scheduler_and_no_workers(store, command, monkeypatch):
    def refusal(address):
        return command("sample", "meshes", "new.zarr", "--scheduler", address, code=1).stderr

    monkeypatch.setattr("pgitool.pipeline.runners.cluster.FIRST_WORKER_SECONDS", 0.2)
    with DaskCluster(Path.cwd()) as cluster:
        assert "has no workers" in refusal(cluster.start().address)
    monkeypatch.setattr("pgitool.pipeline.runners.cluster.CONNECT_SECONDS", 0.3)
    with closed_port() as port:
        assert "no Dask scheduler answers" in refusal(f"tcp://127.0.0.1:{port}")
        assert "hunter2" not in refusal(f"tcp://me:hunter2@127.0.0.1:{port}")
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "pip install distributed" in refusal(f"tcp://127.0.0.1:{port}")
    assert not Path("new.zarr").exists()


@pytest.mark.parametrize("meanwhile", ["twin", "next command"])
def test_a_task_that_was_given_up_for_dead_writes_nothing(store, meanwhile):
    permit = worker.Permit(store / WRITER, meanwhile.encode(), store)
    permit.file.write_bytes(permit.word)
    (store / "pgi/direct-8/seal/c.0").unlink()
    space, files = Workspace(open_store(store), "direct-8"), []

    def written():
        return {file: file.stat().st_ino for file in store.glob("pgi/direct-8/*/c.*")}

    def stall():
        if meanwhile == "twin":
            assert list(Runner(1).run(space, [EncodeJob(0)], int)) == [16]
        else:
            with lock(store):
                pass
        files.append(written())
        return 0

    class Stalling(EncodeJob):
        def parts(self, space):
            return super().parts(space) + ([] if files else [stall])

    if meanwhile == "twin":
        assert worker.work(permit, worker.pack(space), Stalling(0)) == (16, None, 0)
    else:
        with pytest.raises(PgiError, match="does not see the store"):
            worker.work(permit, worker.pack(space), Stalling(0))
    assert files == [written()]


def test_a_registered_mode_reaches_workers(store, scheduler, monkeypatch):
    class Spread:
        def width(self, weights):
            return 6

        def prepared(self, points, encoding, device, weights):
            return lambda clouds: [(cloud.std(axis=0), {}) for cloud in clouds]

    monkeypatch.setattr("pgitool.plugins._calls", {})
    monkeypatch.setitem(MODES, "spread", None)
    register_encoder("spread", Spread())
    assert pgitool.encode(store, "spread", scheduler=scheduler).encoded == 24
    assert pgitool.encode(store, "spread").unchanged == 24
