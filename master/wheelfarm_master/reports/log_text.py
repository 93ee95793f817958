"""Reading a build's log as safe text, in whole lines and bounded pieces, while it may still be growing."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wheelfarm_common.text import printable, without_credentials

PIECE_BYTES = 256 * 2**10


@dataclass(frozen=True)
class Piece:
    text: str
    end: int
    """The offset at which the next piece starts."""


def clean(data: bytes) -> str:
    return without_credentials(printable(data.decode(errors="replace")))


def read_bytes(path: Path, offset: int, count: int) -> bytes:
    """Nothing when the log has not begun, or has been pruned."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(count)
    except FileNotFoundError:
        return b""


def _without_last_character(data: bytes) -> bytes:
    """The data, cut where no UTF-8 sequence is split."""
    starts = (end for end in range(len(data) - 1, len(data) - 5, -1) if data[end] & 0xC0 != 0x80)
    return data[: next(starts, len(data))]


def read_pieces(path: Path, offset: int = 0, *, growing: bool) -> Iterator[Piece]:
    """The log from `offset` on. The unfinished last line of a growing log is left for a later call.

    Pieces end with a line, since half of an escape sequence or of a password can't be recognised.
    """
    while data := read_bytes(path, offset, PIECE_BYTES):
        lines = data[: data.rfind(b"\n") + 1]
        if len(data) == PIECE_BYTES:
            data = lines or _without_last_character(data)
        elif growing:
            data = lines
        if not data:
            return
        offset += len(data)
        yield Piece(clean(data), offset)
