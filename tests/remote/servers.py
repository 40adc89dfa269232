"""A Dask cluster and an S3 server on loopback."""

import json
import logging
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Thread

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SECRET = "dummy-secret-9f3a"


@contextmanager
def closed_port():
    """A port of our own at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


class DaskCluster(ExitStack):
    """`dask scheduler` and `dask worker` processes, which run in `folder` and end with the block."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.workers = Path(folder), []

    def start(self):
        file = self.folder / "scheduler.json"
        self.scheduler = self._run("scheduler", "--port", "0", "--scheduler-file", file)
        while not (file.exists() and file.read_text().endswith("}")):
            assert self.scheduler.poll() is None
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]
        return self

    def staff(self, count, *options):
        """Wait until `count` workers of one thread are at work."""
        from distributed import Client

        self.workers = [process for process in self.workers if process.poll() is None]
        while len(self.workers) < count:
            self.workers.append(self._run("worker", self.address, "--nthreads", "1", "--no-nanny", *options))
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=120)

    def _run(self, *words):
        command = [sys.executable, "-m", "dask", *map(str, words), *LOOPBACK]
        process = self.enter_context(subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL))
        self.callback(process.kill)
        return process


class S3Server:
    """moto's server. While `fault` is (pattern, status, code), requests that match get that error."""

    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.app = create_backend_app("s3")
        self.fault, self.heeds_conditions, self.changes = None, True, []
        self.server = make_server("127.0.0.1", 0, self.serve, threaded=True)
        Thread(target=self.server.serve_forever, daemon=True).start()

    def serve(self, request, respond):
        line = f"{request['REQUEST_METHOD']} {request['PATH_INFO']}"
        if self.fault and re.search(self.fault[0], line):
            respond(f"{self.fault[1]} Error", [("Content-Type", "application/xml")])
            return [f"<Error><Code>{self.fault[2]}</Code><Message>{SECRET}</Message></Error>".encode()]
        if not self.heeds_conditions:
            request.pop("HTTP_IF_MATCH", None), request.pop("HTTP_IF_NONE_MATCH", None)
        if line.startswith(("PUT", "DELETE")) and "/shapes/seal/lock" not in line:
            self.changes.append(line)
        return self.app(request, respond)

    def settings(self):
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server.port}",
            "AWS_ACCESS_KEY_ID": "dummy-key-51c7",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",
            "NO_PROXY": "127.0.0.1",
        }
