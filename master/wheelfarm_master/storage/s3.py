"""Talking to an S3-compatible server. Whatever keeps a request from being answered is an outage."""

import base64
import contextlib
import errno
import functools
import hashlib
import importlib.util
import io
import logging
import os
import threading
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.text import one_line, without_credentials

READ_BYTES = 256 * 1024
_ATTEMPTS = 5
"""Unless AWS_MAX_ATTEMPTS is set. Some servers answer 503 three times by design."""
_ATTEMPTS_WITHOUT_AN_ANSWER = 2


class StorageAwayError(FarmError):
    """The bucket can't be reached, or refuses. It says nothing about a file, and the work can be retried."""


class Object(NamedTuple):
    key: str
    size: int
    modified: float
    """In whole seconds, since a listing has fractions that a single object's headers lack."""
    etag: str


def _give_up_without_an_answer(attempts: int, caught_exception: Exception | None, **_: object) -> None:
    """A server that is down or hangs is an outage, which the farm should notice soon."""
    if caught_exception and attempts >= _ATTEMPTS_WITHOUT_AN_ANSWER:
        raise caught_exception


class Bucket:
    """Keys are relative to the URL's prefix. Address and credentials come from the standard AWS settings."""

    def __init__(self, url: str) -> None:
        if importlib.util.find_spec("boto3") is None:
            raise UsageError(
                f"Storage in {url} needs boto3, which is not installed",
                "In wheelfarm's checkout, run `.venv/bin/pip install -c constraints.txt -e '.[s3]'`.",
            )
        self.url = url
        self._name, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._connecting = threading.Lock()
        self._has_left_delete_marker = False
        self.outage: str | None = None
        """Why a request of this process has failed, until a write succeeds again."""

    @functools.cached_property
    def _client(self) -> Any:
        # Imported here, because it is optional, and takes longer to load than most commands take to run.
        import boto3
        import botocore.session
        from botocore.config import Config

        logging.getLogger("botocore").setLevel(logging.WARNING)
        config = Config(
            connect_timeout=3,
            read_timeout=20,
            max_pool_connections=32,
            # Not every server knows AWS's newer checksums. All know Content-MD5, which `put` sends.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            session = botocore.session.get_session()
            chosen_attempts = session.get_config_variable("max_attempts")
            retries = Config(retries={"total_max_attempts": chosen_attempts or _ATTEMPTS})
            client = boto3.session.Session(botocore_session=session).client(
                "s3", config=config.merge(retries)
            )
        except Exception as error:
            raise UsageError(
                f"The AWS settings for {self.url} are wrong: {one_line(without_credentials(str(error)))}",
                "Check the AWS_ variables. AWS_ENDPOINT_URL looks like https://storage.example:9000.",
            ) from None
        if not chosen_attempts:
            client.meta.events.register_first("needs-retry.s3", _give_up_without_an_answer)
        return client

    @contextlib.contextmanager
    def _asking(self) -> Iterator[Any]:
        """Gives the client. A missing key raises FileNotFoundError."""
        with self._connecting:
            client = self._client
        from botocore.exceptions import BotoCoreError, ClientError
        from urllib3.exceptions import HTTPError

        try:
            yield client
        except (BotoCoreError, ClientError, HTTPError, ConnectionError, TimeoutError) as error:
            code = getattr(error, "response", None) and error.response["Error"].get("Code")  # type: ignore[union-attr]
            if code in ("404", "NoSuchKey"):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT)) from None
            # The rest of such a message is the request's whole URL.
            detail = str(error).partition(': "http')[0]
            self.outage = f"can't use {self.url} ({one_line(without_credentials(detail), 300).rstrip('.')})"
            raise StorageAwayError(
                f"The farm {self.outage}",
                "Check that the storage is up and has this bucket, and check AWS_ENDPOINT_URL, "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
            ) from None

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": self._prefix + key}

    def location(self, key: str) -> str:
        return f"{self.url}/{key}"

    def put(self, key: str, file: IO[bytes]) -> None:
        """Store a whole file. The server compares its digest, and answers only once it has the object."""
        file.seek(0)
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).digest()  # type: ignore[call-overload]
        file.seek(0)
        with self._asking() as client:
            client.put_object(**self._at(key), Body=file, ContentMD5=base64.b64encode(digest).decode())
        self.outage = None

    def find(self, key: str) -> Object | None:
        with contextlib.suppress(FileNotFoundError), self._asking() as client:
            found = client.head_object(**self._at(key))
            return Object(key, found["ContentLength"], found["LastModified"].timestamp() // 1, found["ETag"])
        # The answer to HEAD is the same when the whole bucket is missing, which a listing tells apart.
        with self._asking() as client:
            client.list_objects_v2(Bucket=self._name, Prefix=self._prefix + key, MaxKeys=1)
        return None

    def open(self, key: str) -> io.BufferedReader:
        found = self.find(key)
        if found is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.location(key))
        return io.BufferedReader(_ObjectStream(self, found), READ_BYTES)

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._asking() as client:
            answer = client.delete_object(**self._at(key))
            self._has_left_delete_marker |= answer.get("DeleteMarker", False)

    def is_versioned(self) -> bool:
        """A key that may not read the bucket's settings still sees what its own deletions did."""
        with self._asking() as client, contextlib.suppress(client.exceptions.ClientError):
            return bool(client.get_bucket_versioning(Bucket=self._name).get("Status") == "Enabled")
        return self._has_left_delete_marker

    def objects(self, folder: str, after: str = "") -> Iterator[Object]:
        """In the order of their keys."""
        for page in self._pages(folder, **({"StartAfter": self._prefix + after} if after else {})):
            for each in page.get("Contents", ()):
                key = each["Key"].removeprefix(self._prefix)
                yield Object(key, each["Size"], each["LastModified"].timestamp() // 1, each["ETag"])

    def folders(self, folder: str) -> list[str]:
        """The names of those just below one."""
        found = (
            each for page in self._pages(folder, Delimiter="/") for each in page.get("CommonPrefixes", ())
        )
        return [each["Prefix"].split("/")[-2] for each in found]

    def _pages(self, folder: str, **options: str) -> Iterator[Any]:
        with self._asking() as client:
            paginator = client.get_paginator("list_objects_v2")
            yield from paginator.paginate(Bucket=self._name, Prefix=f"{self._prefix}{folder}/", **options)

    def probe(self) -> None:
        """Bring `outage` up to date. Only a write proves that one is over, and only then is one paid for."""
        with contextlib.suppress(StorageAwayError):
            if self.outage or not self.find("probe"):
                self.test_writing()

    def test_writing(self) -> None:
        self.put("probe", io.BytesIO(b"wheelfarm writes this to test the bucket.\n"))

    def read_range(self, key: str, start: int, end: int) -> Iterator[bytes]:
        with self._asking() as client:
            body = client.get_object(**self._at(key), Range=f"bytes={start}-{end - 1}")["Body"]
            with contextlib.closing(body):
                yield from body.iter_chunks(READ_BYTES)


class PiecewiseStream(io.RawIOBase):
    """A seekable stream over something that gives its bytes in pieces."""

    def __init__(self) -> None:
        self._position = 0
        self._pieces: Iterator[bytes] | None = None
        self._piece = memoryview(b"")

    def size(self) -> int:
        raise NotImplementedError

    def pieces_from(self, start: int) -> Iterator[bytes]:
        raise NotImplementedError

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        start = self.size() if whence == os.SEEK_END else self._position if whence == os.SEEK_CUR else 0
        if start + offset != self._position:
            self._position, self._pieces, self._piece = start + offset, None, memoryview(b"")
        return self._position

    def readinto(self, buffer: Any) -> int:
        if not self._piece:
            self._pieces = self._pieces or self.pieces_from(self._position)
            self._piece = memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(self._piece))
        buffer[:count], self._piece = self._piece[:count], self._piece[count:]
        self._position += count
        return count

    def close(self) -> None:
        self._pieces = None
        super().close()


class _ObjectStream(PiecewiseStream):
    def __init__(self, bucket: Bucket, found: Object) -> None:
        super().__init__()
        self._bucket = bucket
        self._found = found

    def size(self) -> int:
        return self._found.size

    def pieces_from(self, start: int) -> Iterator[bytes]:
        """The ranges grow, so that a short read fetches little and a long one takes few requests."""
        length = 2 * READ_BYTES
        while start < self._found.size:
            end = min(start + length, self._found.size)
            yield from self._bucket.read_range(self._found.key, start, end)
            start, length = end, 8 * length
