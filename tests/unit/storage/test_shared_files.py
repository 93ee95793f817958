"""Which side's recipe wins when homes are brought into step."""

import hashlib

import pytest

from wheelfarm_master.storage.shared_files import merge


@pytest.mark.parametrize(
    ("last", "own", "shared", "expected"),
    [
        (None, b"new", None, b"new"),
        (None, None, b"new", b"new"),
        (b"old", b"edited", b"old", b"edited"),
        (b"old", b"old", b"edited", b"edited"),
        (b"old", None, b"old", None),
        (b"old", b"old", None, None),
        (b"old", b"mine", b"theirs", b"theirs"),
        (None, b"stale", b"theirs", b"theirs"),
    ],
)
def test_the_side_that_changed_a_file_wins_and_else_the_farm(last, own, shared, expected):
    def files(content):
        return {} if content is None else {"a.toml": content}

    digests = files(last and hashlib.sha256(last).hexdigest())
    assert merge(files(own), files(shared), digests) == files(expected)
