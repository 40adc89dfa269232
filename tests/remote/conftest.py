import os
from itertools import count
from pathlib import Path

import boto3
import pytest
from servers import DaskCluster, S3Server

BUCKETS = count()


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr("pgitool.store.writing.MAX_SHARD_ROWS", 16)


@pytest.fixture(scope="session")
def s3_server():
    """The server, with the environment set to it and to nothing of the user's."""
    server = S3Server()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in server.settings().items():
            patch.setenv(name, value)
        server.client = boto3.client("s3", endpoint_url=server.settings()["AWS_ENDPOINT_URL"])
        yield server
    server.server.shutdown()


class Bucket:
    """A new bucket, as a client other than pgitool sees it."""

    def __init__(self, server):
        self.server, self.client, self.name = server, server.client, f"bucket-{next(BUCKETS)}"
        self.client.create_bucket(Bucket=self.name)
        self.store = f"s3://{self.name}/out.zarr"

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def objects(self):
        return [found["Key"] for found in self.client.list_objects_v2(Bucket=self.name).get("Contents", [])]

    def upload(self, store):
        for file in store.rglob("*"):
            if file.is_file() and file.name != "lock":
                self.put(f"out.zarr/{file.relative_to(store).as_posix()}", file.read_bytes())
        return self.store

    def download(self, folder="download"):
        for key in self.objects():
            Path(folder, key).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, key).write_bytes(self.client.get_object(Bucket=self.name, Key=key)["Body"].read())
        return Path(folder, "out.zarr")


@pytest.fixture
def bucket(s3_server):
    yield Bucket(s3_server)
    s3_server.fault, s3_server.heeds_conditions = None, True


@pytest.fixture(scope="module")
def dask_cluster(tmp_path_factory, s3_server):
    with DaskCluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster.start()
