"""The [targets.NAME] tables of wheelfarm.toml."""

import base64
import re
from pathlib import Path
from typing import Any

from wheelfarm_common.errors import UsageError
from wheelfarm_common.folders import user_path
from wheelfarm_common.records import from_json
from wheelfarm_common.targets import BUILT_IN_TARGETS, SUITES, Target
from wheelfarm_common.text import without_credentials
from wheelfarm_common.typed_files import refuse_unknown_keys

KEYS = ("suite", "architecture", "python", "glibc", "mirror", "keyring", "components")
MAX_KEYRING_BYTES = 256 * 1024

# Only a folder's name may have spaces. Elsewhere they mean that a line of sources.list was pasted.
_ARCHIVE_URL = re.compile(r"(?:file|copy):/[^\x00-\x1f]*|[a-z][a-z0-9+.-]*:/[!-~]+")

# A target's name is the first part of its routes, and these are taken.
_ROUTES = ("simple", "files", "project", "build", "farm", "static", "search", "healthz", "metrics")


def parse_targets(tables: object, file: Path) -> dict[str, Target]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise UsageError(f"targets in {file} is not a set of tables", "Write each as [targets.NAME].")
    return {name: _parse_target(name, table, file) for name, table in tables.items()}


def _parse_target(name: str, table: dict[str, Any], file: Path) -> Target:
    where = f"[targets.{name}] of {file}"
    refuse_unknown_keys(table, KEYS, where)
    if name in _ROUTES:
        raise UsageError(f"{where} has the name of one of the farm's routes", "Choose another name.")
    fields: dict[str, Any] = {"name": name}
    if built_in := BUILT_IN_TARGETS.get(name):
        fields |= {"suite": built_in.suite, "architecture": built_in.architecture}
    fields |= table
    if known := SUITES.get(str(fields.get("suite"))):
        fields = {"python": known[0], "glibc": known[1]} | fields
    if isinstance(mirror := table.get("mirror"), str) and not _ARCHIVE_URL.fullmatch(mirror):
        raise UsageError(
            f"The mirror in {where} is {without_credentials(repr(mirror))[:200]}",
            "Set it to the archive's URL alone, such as http://mirror.example/raspbian.",
        )
    if fields.get("architecture") == "armv6l" and mirror is None:
        raise UsageError(
            f"{where} is for armv6l and has no mirror, but Debian's own packages need ARMv7",
            "Give it the mirror and keyring of an ARMv6 archive, such as that of Raspberry Pi OS.",
        )
    if isinstance(table.get("keyring"), str):
        fields["keyring"] = _read_keyring(file.parent / user_path(table["keyring"]), where)
    try:
        return from_json(Target, fields)
    except ValueError as error:
        raise UsageError(f"In {where}, {error}", "See Targets in docs/reference/settings.md.") from None


def _read_keyring(path: Path, where: str) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_KEYRING_BYTES + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"Can't read the keyring in {where}: {error}", "Check its path.") from None
    if not 0 < len(content) <= MAX_KEYRING_BYTES:
        raise UsageError(f"The keyring {path} is empty or over 256 KiB", "Export only the archive's key.")
    return base64.b64encode(content).decode()
