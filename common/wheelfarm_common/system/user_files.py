"""Reading the text and TOML files that people type, as their editors save them."""

import difflib
import json
import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from wheelfarm_common.model.errors import UsageError

MAX_TYPED_FILE_BYTES = 32 * 2**20


def encoding_of(start: bytes) -> str:
    """UTF-8, or the UTF-16 that PowerShell writes. The standard library has this check only in json."""
    return json.detect_encoding(start)


def read_text(path: Path, *, errors: str = "strict") -> str:
    """A file's text with plain newlines, and without a byte order mark."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TYPED_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}", "Check the path and its owner.") from None
    if len(data) > MAX_TYPED_FILE_BYTES:
        raise UsageError(f"{path} is larger than {MAX_TYPED_FILE_BYTES >> 20} MiB", "Split it.")
    try:
        return data.decode(encoding_of(data), errors).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}, is not valid text", "Save the file as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}", "Correct that line.") from None


def suggestion(word: str, known: Collection[str]) -> str:
    """A remedy for a word that is not among the known ones."""
    nearest = difflib.get_close_matches(word[:100], known, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]}?" if nearest else f"Use one of: {', '.join(sorted(known))}."


def refuse_unknown_keys(keys: Iterable[str], known: Collection[str], where: str) -> None:
    for key in keys:
        if key not in known:
            raise UsageError(f"Unknown setting {key!r} in {where}", suggestion(key, known))
