"""Reading the OpenPGP keys of a target's archives, for a job to carry to any slave."""

import base64
import binascii
import re
from collections.abc import Sequence
from pathlib import Path

from wheelfarm_common.model.errors import UsageError

MAX_KEYRING_BYTES = 256 * 1024
"""For all of a target's keys together, since an order is one frame."""
_ARMOURED = re.compile(rb"-----BEGIN PGP PUBLIC KEY BLOCK-----(.*?)-----END", re.DOTALL)
_ARMOURED_DATA = re.compile(rb"^[ \t]*([A-Za-z0-9+/][A-Za-z0-9+/=]*)[ \t\r]*$", re.MULTILINE)


def read_keyring(path: Path, where: str) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_KEYRING_BYTES + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"Can't read the keyring in {where}: {error}", "Check its path.") from None
    if not 0 < len(content) <= MAX_KEYRING_BYTES:
        raise UsageError(f"The keyring {path} is empty or over 256 KiB", "Export only the archive's key.")
    return content


def pool_keyrings(keyrings: Sequence[bytes], where: str) -> str | None:
    """One keyring in base64. Keys in binary form can simply follow each other."""
    try:
        pooled = b"".join(dict.fromkeys(map(_binary, keyrings)))
    except binascii.Error:
        raise UsageError(f"A key in {where} is damaged", "Export it again with gpg --export.") from None
    if len(pooled) > MAX_KEYRING_BYTES:
        raise UsageError(f"The keys in {where} are over 256 KiB together", "Keep only those of its archives.")
    return base64.b64encode(pooled).decode() or None


def _binary(keyring: bytes) -> bytes:
    blocks = _ARMOURED.findall(keyring)
    return b"".join(base64.b64decode(b"".join(_ARMOURED_DATA.findall(block))) for block in blocks) or keyring
