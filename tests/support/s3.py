"""A real S3 server on loopback (SeaweedFS), and ways to make a store fail."""

import contextlib
import json
import socket
import socketserver
import subprocess
import threading

from pyarrow import fs

from tests.support.commands import wait_until

HOST = "127.0.0.1"
ACCESS_KEY = "madeupaccesskey"
SECRET_KEY = "madeupsecretkey"


def uri(path, port, secret=SECRET_KEY):
    return f"s3://{ACCESS_KEY}:{secret}@{path}?endpoint_override={HOST}:{port}&scheme=http&region=us-east-1"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1]
            for _ in range(count)
        ]


@contextlib.contextmanager
def server(weed, folder):
    """Yield the port, and a filesystem with an empty bucket called `bucket`."""
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = free_ports(len(names))
    command = [
        weed,
        "server",
        "-s3",
        f"-dir={folder}",
        f"-s3.config={folder}/s3.json",
        "-master.telemetry=false",
    ]
    command += [f"-ip={HOST}", f"-ip.bind={HOST}", f"-s3.ip.bind={HOST}", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=50", "-volume.minFreeSpace=0"]
    command += [f"-{name}={port}" for name, port in zip(names, ports)]
    process = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    options = {"scheme": "http", "region": "us-east-1", "allow_bucket_creation": True}
    store = fs.S3FileSystem(
        access_key=ACCESS_KEY,
        secret_key=SECRET_KEY,
        endpoint_override=f"{HOST}:{ports[0]}",
        **options,
    )

    def is_ready():
        assert process.poll() is None, "the S3 server has stopped"
        with contextlib.suppress(OSError):
            socket.create_connection((HOST, ports[0])).close()
            store.create_dir("bucket/ready")
            return True

    try:
        wait_until(is_ready, 120)
        yield ports[0], store
    finally:
        process.kill()
        process.wait()


class Refusing:
    """A filesystem that passes for an object store, and raises an error for some operations."""

    type_name = "store"

    def __init__(self, filesystem, **refusals):
        self._filesystem = filesystem
        self._refusals = refusals

    def __getattr__(self, operation):
        if operation in self._refusals:
            raise self._refusals[operation]
        return getattr(self._filesystem, operation)


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on, but drops the first `breaks` of them that carry a megabyte back."""

    daemon_threads = True

    def __init__(self, port, breaks):
        super().__init__((HOST, 0), None)
        self.target = port
        self.breaks = breaks
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _):
        with (
            socket.create_connection((HOST, self.target)) as upstream,
            contextlib.suppress(OSError),
        ):
            threading.Thread(target=self._forward, args=(client, upstream), daemon=True).start()
            passed = 0
            while data := upstream.recv(65536):
                if (passed := passed + len(data)) > 10**6 and self.breaks:
                    self.breaks -= 1
                    return
                client.sendall(data)

    @staticmethod
    def _forward(client, upstream):
        with contextlib.suppress(OSError):
            while data := client.recv(65536):
                upstream.sendall(data)
