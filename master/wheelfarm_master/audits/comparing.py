"""How two builds of one wheel differ."""

import hashlib
from pathlib import Path

from wheelfarm_common.wheels.archive import WheelArchive, open_wheel


def differences(original: Path, rebuilt: Path) -> list[str]:
    """A line for each file that differs. For wheels with the same files, how they are packed differently."""
    with open_wheel(original) as old, open_wheel(rebuilt) as new:
        lines = []
        for name in sorted(old.files.keys() | new.files.keys()):
            if name not in new.files:
                lines.append(f"{name}: only in the original")
            elif name not in old.files:
                lines.append(f"{name}: only in the new build")
            elif _digest(old, name) != _digest(new, name):
                lines.append(f"{name}: other content")
        # RECORD has the hash of every file, so it differs whenever any does.
        causes = [line for line in lines if not line.startswith(f"{old.dist_info}/RECORD:")]
        return causes or _packing_differences(old, new) or lines


def _digest(archive: WheelArchive, name: str) -> bytes:
    digest = hashlib.sha256()
    for chunk in archive.chunks(name):
        digest.update(chunk)
    return digest.digest()


def _packing_differences(old: WheelArchive, new: WheelArchive) -> list[str]:
    lines = [] if list(old.files) == list(new.files) else ["The files are in another order."]
    for name in sorted(old.files.keys() & new.files.keys()):
        if old.files[name].date_time != new.files[name].date_time:
            lines.append(f"{name}: another date")
        elif old.files[name].external_attr != new.files[name].external_attr:
            lines.append(f"{name}: other permissions")
    return lines
