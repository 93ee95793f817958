"""The hash by which master and slave know a file."""

import hashlib
from pathlib import Path


def hash_file(path: Path) -> str:
    """Its SHA-256, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
