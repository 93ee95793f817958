"""A lock as a requirements file or as pylock.toml. Both have the farm's own facts in the same comments."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.recipes import check_debian_packages
from wheelfarm_master.manifests.documents import Document
from wheelfarm_master.manifests.requirements import parse_requirement
from wheelfarm_master.manifests.requirements_txt import logical_lines, read_requirements_text
from wheelfarm_master.operations.building.lock_file import BuildNote, Lock, LockedWheel, Pin, ReleaseKey
from wheelfarm_master.own_sources.selection import LOCK_HEADING

_PYLOCK_NAME = re.compile(r"pylock\.(?:[^.]+\.)?toml")
_DEBIAN_LINE = re.compile(r"^# Debian packages for (\S+):(.*)$", re.MULTILINE)
_NOTE_LINE = re.compile(
    r"^[ \t]*# (?P<target>\S+): (?P<origin>built|private) (?P<filename>\S+\.whl)"
    r"(?: recipe (?P<recipe>\w+))?(?: with(?P<tools>(?: [\w.-]+==[\w.!+-]+)+))?[ \t]*$",
    re.MULTILINE | re.ASCII,
)
_HASH = re.compile(r"--hash[= ]sha256:(\w+)")


def is_pylock(path: Path) -> bool:
    """The standard allows these names only, and installers go by them."""
    return bool(_PYLOCK_NAME.fullmatch(path.name))


def requirements_text(lock: Lock) -> str:
    lines = [f"{LOCK_HEADING} Install from the farm's index, with --require-hashes.", *_debian_lines(lock)]
    for pin in lock.pins:
        extras = f"[{','.join(pin.extras)}]" if pin.extras else ""
        marker = f" ; {pin.marker}" if pin.marker else ""
        hashes = [f"--hash=sha256:{wheel.sha256}" for wheel in pin.wheels]
        lines.append(" \\\n    ".join([f"{pin.name}{extras}=={pin.version}{marker}", *hashes]))
        lines += [f"    {line}" for line in _note_lines(lock, pin)]
    return "\n".join([*lines, ""])


def pylock_text(lock: Lock, index: str) -> str:
    lines = [LOCK_HEADING, *_debian_lines(lock), 'lock-version = "1.0"', 'created-by = "wheelfarm"']
    if not lock.pins:
        lines.append("packages = []")
    for pin in lock.pins:
        lines += ["", "[[packages]]", f'name = "{pin.name}"', f'version = "{pin.version}"']
        if pin.marker:
            lines.append(f"marker = '{pin.marker}'")
        lines += [f"index = {_quoted(index)}", *_note_lines(lock, pin)]
        for wheel in pin.wheels:
            key = "url" if "://" in wheel.location else "path"
            lines += ["[[packages.wheels]]", f"name = {_quoted(wheel.filename)}"]
            lines += [f"{key} = {_quoted(wheel.location)}", f'hashes.sha256 = "{wheel.sha256}"']
    return "\n".join([*lines, ""])


def _quoted(text: str) -> str:
    """A JSON string is a TOML string too, as long as it has no surrogate pairs."""
    return json.dumps(text, ensure_ascii=False)


def _debian_lines(lock: Lock) -> list[str]:
    return [
        " ".join([f"# Debian packages for {target}:", *names])
        for target, names in lock.debian_packages.items()
    ]


def _note_lines(lock: Lock, pin: Pin) -> Iterator[str]:
    for target in lock.debian_packages:
        if note := lock.notes.get(ReleaseKey(pin.name, pin.version, target)):
            words = [f"# {target}:", "private" if note.is_private else "built", note.filename]
            if note.recipe:
                words += ["recipe", note.recipe]
            if note.tools:
                words += ["with", *note.tools]
            yield " ".join(words)


def write_lock(path: Path, text: str) -> None:
    """Replace the file at once. If it is a link, its target is replaced."""
    path = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as drafts:
        draft = Path(drafts, "lock")
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)


def read_lock(path: Path) -> Lock:
    """The file's exact pins. It may be another tool's, or have both sides of a merge conflict."""
    text = read_requirements_text(path)
    pins = _pylock_pins(Document(path, text)) if is_pylock(path) else _requirements_pins(text)
    facts = _farm_facts(path, text)
    return Lock(tuple(sorted(pins)), facts.debian_packages, facts.notes)


def read_farm_facts(paths: Sequence[Path]) -> Lock:
    """What the farm's comments say in these files, without the pins. A pipe can't be read twice."""
    packages: dict[str, tuple[str, ...]] = {}
    notes: dict[ReleaseKey, BuildNote] = {}
    for path in filter(Path.is_file, paths):
        facts = _farm_facts(path, read_requirements_text(path))
        notes |= facts.notes
        for target, names in facts.debian_packages.items():
            packages[target] = (*packages.get(target, ()), *names)
    return Lock((), packages, notes)


def _farm_facts(path: Path, text: str) -> Lock:
    debian_packages = {
        target: tuple(sorted(set(names.split()))) for target, names in _DEBIAN_LINE.findall(text)
    }
    notes = {}
    try:
        check_debian_packages(tuple(name for names in debian_packages.values() for name in names))
        for line in _NOTE_LINE.finditer(text):
            name, version, _, _ = parse_wheel_filename(line["filename"])
            tools = tuple((line["tools"] or "").split())
            note = BuildNote(line["filename"], line["origin"] == "private", line["recipe"] or "", tools)
            notes[ReleaseKey(name, version, line["target"])] = note
            for tool in tools:
                parse_requirement(tool)
    except ValueError as error:
        raise UsageError(f"In {path}, {error}", "Restore that comment, or remove it.") from None
    return Lock((), debian_packages, notes)


def _requirements_pins(text: str) -> Iterator[Pin]:
    for _, line in logical_lines(text):
        with contextlib.suppress(ValueError):
            requirement, _, marker = line.partition(" --")[0].partition(";")
            entry = parse_requirement(requirement.strip())
            [clause] = entry.specifier
            if entry.name and clause.operator in ("==", "==="):
                extras, wheels = tuple(sorted(entry.extras)), _wheels(_HASH.findall(line))
                yield Pin(entry.name, Version(clause.version), extras, marker.strip(), wheels)


def _pylock_pins(document: Document) -> Iterator[Pin]:
    for table, _ in document.entries("packages"):
        name, version, marker = (document.get(table, key, str) for key in ("name", "version", "marker"))
        tables = [document.get(wheel, "hashes", dict) for wheel in document.each(table, "wheels", dict)]
        wheels = _wheels([document.get(hashes, "sha256", str) for hashes in tables])
        with contextlib.suppress(ValueError):
            yield Pin(canonicalize_name(name), Version(version), (), marker, wheels)


def _wheels(sha256s: Sequence[str]) -> tuple[LockedWheel, ...]:
    return tuple(sorted({LockedWheel(each.lower()) for each in sha256s}))
