"""Packs: entries of the cache that the master's machine has made, for a slave that would take minutes."""

import re

from wheelfarm_common.model.builds import check_sha256
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target

APT_KINDS = ("lists", "contents")
"""The kinds of entry that are a state of apt."""
LAYER_KINDS = ("layers", "installed")
KINDS = (*LAYER_KINDS, *APT_KINDS, "checked-layers", "file-indexes", "packaging")


@frozen
class Pack:
    """One entry's content, as a tar in zstd."""

    kind: str
    key: str
    sha256: str
    size: int

    def __post_init__(self) -> None:
        check_sha256(self.sha256)
        if self.kind not in KINDS or not re.fullmatch(r"[0-9a-f-]{1,64}", self.key):
            raise ValueError("a pack names no entry of the cache")

    @property
    def filename(self) -> str:
        return f"{self.kind}-{self.key}.tar.zst"


@frozen
class PackOrder:
    """What the master asks of the packing process on its own machine."""

    target: Target
    upstream: str
    updated_to: int


@frozen
class PackReport:
    packs: dict[str, Pack]
    """By the path of each one's file."""
    problems: tuple[str, ...] = ()
