"""A real S3 server, and a link that can be cut."""

import json
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress

import pyarrow.fs
import pytest
from serving import eventually

KEY, SECRET = "dummy-key", "dummy-secret"


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class S3:
    """SeaweedFS on loopback."""

    def __init__(self, folder):
        weed = shutil.which("weed") or pytest.skip("this needs SeaweedFS's `weed` on PATH")
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{kind}" for part in ["master", "volume", "filer", "s3"] for kind in ["", ".grpc"]]
        options = dict(zip(names, free_ports(len(names)), strict=True)) | {
            "dir": ".", "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3": "true", "s3.config": "s3.json",
            "s3.port.iceberg": 0, "s3.localSocket": "s3.sock", "filer.localSocket": "filer.sock",
            "master.telemetry": "false", "master.volumeSizeLimitMB": 256, "volume.max": 100, "volume.minFreeSpace": 0,
        }  # fmt: skip
        command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
        self.process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.port = options["s3.port"]
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
        }
        self.files = pyarrow.fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=self.env["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
        )

    def wait_until_ready(self):
        def is_ready():
            with suppress(OSError):
                self.files.create_dir("bucket")
                return self.write("bucket/ready", b"yes")

        eventually(is_ready, 90)

    def write(self, path, content):
        with self.files.open_output_stream(path, compression=None) as file:
            return file.write(content)

    def read(self, path):
        return self.files.open_input_file(path).read()

    def names(self, folder):
        found = self.files.get_file_info(pyarrow.fs.FileSelector(folder, recursive=True))
        return sorted(file.path.removeprefix(folder + "/") for file in found if file.is_file)


class Link:
    """Forwards to a loopback port, and counts what comes back. It drops connections once that passes `limit`."""

    def __init__(self, port, limit=float("inf"), on_limit=None, address="127.0.0.1"):
        self.listener, self.received, self.limit, self.cuts = socket.create_server((address, 0)), 0, limit, 0
        self.port, self.on_limit = self.listener.getsockname()[1], on_limit
        threading.Thread(target=self._accept, args=[port], daemon=True).start()

    def mend(self):
        self.limit = float("inf")

    def _accept(self, port):
        with suppress(OSError):
            while near := self.listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", port))
                for ends in [(near, far, False), (far, near, True)]:
                    threading.Thread(target=self._forward, args=ends, daemon=True).start()

    def _forward(self, source, sink, is_reply):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.received += len(data) * is_reply
                if self.received > self.limit:
                    self.cuts += 1
                    if self.on_limit:
                        self.on_limit(self)
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
