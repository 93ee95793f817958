"""An S3 server for tests, behind a relay that a test can cut.

It is moto's, on loopback. To use another, set TEST_S3_ENDPOINT to its http URL, and TEST_S3_ACCESS_KEY_ID
and TEST_S3_SECRET_ACCESS_KEY to a key that may make the bucket `wheelfarm-tests`.
"""

import contextlib
import logging
import os
import secrets
import socket
import threading
from urllib.parse import urlsplit

import pytest

BUCKET = "wheelfarm-tests"


class Relay:
    def __init__(self, server):
        self._server = server
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._is_cut = False
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @contextlib.contextmanager
    def cut(self):
        """Inside this block, every connection breaks at its next byte."""
        self._is_cut = True
        try:
            yield
        finally:
            self._is_cut = False

    def _accept(self):
        with contextlib.suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        with client, socket.create_connection(self._server) as server:
            answers = threading.Thread(target=self._pump, args=(server, client), daemon=True)
            answers.start()
            self._pump(client, server)
            answers.join()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(2**16)) and not self._is_cut:
                sink.sendall(data)
        for each in (source, sink):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="session")
def s3_server():
    """Its host and port."""
    if endpoint := os.environ.get("TEST_S3_ENDPOINT"):
        yield urlsplit(endpoint).hostname, urlsplit(endpoint).port or 80
        return
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server.get_host_and_port()
    server.stop()


class Storage(Relay):
    """A prefix of the test's own. The AWS variables of this process and its children lead to it."""

    def __init__(self, server, monkeypatch):
        import boto3

        super().__init__(server)
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": os.environ.get("TEST_S3_ACCESS_KEY_ID", "testing"),
            "AWS_SECRET_ACCESS_KEY": os.environ.get("TEST_S3_SECRET_ACCESS_KEY", "testing"),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1," + os.environ.get("no_proxy", ""),
        }.items():
            monkeypatch.setenv(name, value)
        self.client = boto3.session.Session().client("s3")
        errors = self.client.exceptions
        with contextlib.suppress(errors.BucketAlreadyOwnedByYou, errors.BucketAlreadyExists):
            self.client.create_bucket(Bucket=BUCKET)
        self._prefix = f"{secrets.token_hex(6)}/farm/"
        self.store_url = f"s3://{BUCKET}/{self._prefix.rstrip('/')}"

    def keys(self, folder):
        found = self.client.list_objects_v2(Bucket=BUCKET, Prefix=f"{self._prefix}{folder}/")
        keys = [each["Key"].removeprefix(self._prefix) for each in found.get("Contents", ())]
        return [key for key in keys if key != "files/owner"]

    def put(self, key, content):
        self.client.put_object(Bucket=BUCKET, Key=self._prefix + key, Body=content)

    def delete(self, key):
        self.client.delete_object(Bucket=BUCKET, Key=self._prefix + key)


@pytest.fixture
def s3(s3_server, monkeypatch):
    with contextlib.closing(Storage(s3_server, monkeypatch)) as storage:
        yield storage
