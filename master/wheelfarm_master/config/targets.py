"""The `[targets.NAME]` tables of wheelfarm.toml."""

import re
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.targets import ARCHITECTURES, BUILT_IN_TARGETS, SUITES, Target, check_words
from wheelfarm_common.model.text import without_credentials
from wheelfarm_common.system.host import user_path
from wheelfarm_common.system.user_files import refuse_unknown_keys, suggestion
from wheelfarm_master.config.apt_sources import read_apt_sources
from wheelfarm_master.config.keyrings import pool_keyrings, read_keyring
from wheelfarm_master.config.python_archives import read_python_archive, version_in_name

if TYPE_CHECKING:
    from wheelfarm_master.config.images import PinnedImage

KEYS = (
    *("suite", "architecture", "python", "python_archive", "pc_python_archive", "image"),
    *("glibc", "always_tag", "manylinux", "mirror", "keyring", "components", "archives", "apt_from"),
)
ARCHIVE_KEYS = ("mirror", "keyring", "suite", "components")

_DEFAULTS: dict[str, dict[str, object]] = {
    name: {"suite": target.suite, "architecture": target.architecture}
    for name, target in BUILT_IN_TARGETS.items()
}
RASPBERRY_PI_OS = {
    # Its pip.conf adds another index, whose wheel wins where the filenames are the same.
    f"raspios-{suite}-{architecture}": {"suite": suite, "architecture": architecture, "always_tag": True}
    for suite in SUITES
    for architecture in ("armv6l", "armv7l", "aarch64")
}
"""Targets that lack only their archives."""
_HOW_TO = "docs/how-to/raspberry-pi-os.md"

# Only a folder's name may have spaces. Elsewhere they mean that a line of sources.list was pasted.
_ARCHIVE_URL = re.compile(r"(?:file|copy):/[^\x00-\x1f]*|[a-z][a-z0-9+.-]*:/[!-~]+")

_DEBIANS_OWN = re.compile(r"https?://(deb|security)\.debian\.org(/|$)")

# A target's name is the first part of its routes, and these are taken.
_ROUTES = ("simple", "files", "project", "build", "farm", "static", "search", "healthz", "metrics")


def unknown_target_remedy(name: str, targets: Collection[str]) -> str:
    if name in RASPBERRY_PI_OS:
        return f"Turn it on with [targets.{name}] and apt_from in wheelfarm.toml. See {_HOW_TO}."
    if "armv6" not in name.lower():
        return suggestion(name, targets)
    if fitting := [each for each in targets if "armv6" in each]:
        return suggestion(name, fitting)
    return (
        "Debian's own packages need ARMv7, and wheels built with them crash a Pi Zero or a Pi 1. "
        f"Turn on an ARMv6 target, such as raspios-bookworm-armv6l. See {_HOW_TO}."
    )


def parse_targets(tables: object, file: Path) -> dict[str, Target]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise UsageError(f"targets in {file} is not a set of tables", "Write each as [targets.NAME].")
    return {name: _parse_target(name, table, file) for name, table in tables.items()}


def _parse_target(name: str, table: dict[str, Any], file: Path) -> Target:
    where = f"[targets.{name}] of {file}"
    refuse_unknown_keys(table, KEYS, where)
    if name in _ROUTES:
        raise UsageError(f"{where} has the name of one of the farm's routes", "Choose another name.")
    # A table that gives its own suite is the operator's own target, whatever its name.
    defaults = _DEFAULTS if "suite" in table else _DEFAULTS | RASPBERRY_PI_OS
    fields = {"name": name, **defaults.get(name, {}), **table}
    if known := SUITES.get(str(fields.get("suite"))):
        fields = {"python": known[0], "glibc": known[1]} | fields
    try:
        image = None
        if "image" in table:
            image = _image_of(name, table, file.parent, where)
            fields |= _image_fields(image)
        if "python_archive" in table:
            archive = read_python_archive(table["python_archive"], file.parent, where)
            fields["python_archive"] = asdict(archive)
            fields["python"] = table.get("python") or version_in_name(archive)
        if "pc_python_archive" in table:
            if "python_archive" not in table:
                raise ValueError("pc_python_archive goes only with python_archive")
            fields["pc_tarball"] = asdict(read_python_archive(table["pc_python_archive"], file.parent, where))
        target = from_json(Target, _with_archives(fields, image, file.parent, where))
    except ValueError as error:
        raise UsageError(f"In {where}, {error}", "See Targets in docs/reference/settings.md.") from None
    _check_packages_exist(target, table, where)
    return target


def _image_of(name: str, table: dict[str, Any], home: Path, where: str) -> "PinnedImage":
    from wheelfarm_master.config.images import Request, pinned_image  # Few farms have an image.

    check_words(name)  # It names a folder.
    if not isinstance(table["image"], str):
        raise ValueError("image must be a text, in quotes")
    if decided := sorted(table.keys() & {"suite", "python", "python_archive", "glibc"}):
        raise ValueError(f"image takes the place of {' and '.join(decided)}, so leave one out")
    # A target such as py313-aarch64 must not get the image's ARMv7 variant.
    architecture = table.get("architecture", next((each for each in ARCHITECTURES if each in name), None))
    if architecture not in (None, *ARCHITECTURES):
        raise ValueError(f"architecture must be one of {', '.join(ARCHITECTURES)}")
    return pinned_image(Request(table["image"], architecture), home, name, where)


def _image_fields(image: "PinnedImage") -> dict[str, Any]:
    system = image.system
    return {
        "suite": system.suite,
        "architecture": system.architecture,
        "python": system.python,
        "glibc": system.glibc,
        "image": to_json(image.image),
        "pc_tarball": to_json(image.pc_tarball),
    }


def _with_archives(
    fields: dict[str, Any], image: "PinnedImage | None", folder: Path, where: str
) -> dict[str, Any]:
    """The fields with every archive spelled out, and with all their keys in one keyring."""
    fields = dict(fields)
    tables = fields.pop("archives", [])
    if not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
        raise ValueError('archives must be a list of tables, such as [{mirror = "…", keyring = "…"}]')
    for each in tables:
        refuse_unknown_keys(each, ARCHIVE_KEYS, f"an archive in {where}")
    paths = [_path(each["keyring"], "keyring", folder) for each in (fields, *tables) if "keyring" in each]
    keyrings = [read_keyring(path, where) for path in paths]
    archives = [{"suite": fields.get("suite"), **each} for each in tables]
    if "apt_from" in fields:
        if stated := sorted(fields.keys() & {"mirror", "components"}):
            raise ValueError(f"apt_from takes the place of {' and '.join(stated)}, so leave one out")
        system = _path(fields.pop("apt_from"), "apt_from", folder)
        (first, *others), their_keyrings = read_apt_sources(system, str(fields.get("suite")), where)
        fields |= {"mirror": first.mirror, "components": list(first.components)}
        archives += map(to_json, others)
        keyrings += their_keyrings
    elif image and image.archives and "mirror" not in fields:
        first, *others = image.archives
        fields = {"components": list(first.components)} | fields
        # With Debian's own archives left as the default, it shares lists and tools with the built-in target.
        if _DEBIANS_OWN.match(first.mirror):
            others = [each for each in others if not _DEBIANS_OWN.match(each.mirror)]
        else:
            fields["mirror"] = first.mirror
        archives += map(to_json, others)
        keyrings += image.keyrings if others or "mirror" in fields else []
    for each in (fields, *archives):
        if isinstance(mirror := each.get("mirror"), str) and not _ARCHIVE_URL.fullmatch(mirror):
            raise UsageError(
                f"The mirror in {where} is {without_credentials(repr(mirror))[:200]}",
                "Set it to the archive's URL alone, such as http://mirror.example/raspbian.",
            )
    return fields | {"archives": archives, "keyring": pool_keyrings(keyrings, where)}


def _path(value: object, key: str, folder: Path) -> Path:
    if not isinstance(value, str):
        raise ValueError(f"{key} must be a path, in quotes")
    return folder / user_path(value)


def _check_packages_exist(target: Target, keys: Collection[str], where: str) -> None:
    """Refuse at once what a slave would find out only at its first build."""
    if (
        target.name in RASPBERRY_PI_OS
        and "suite" not in keys
        and target.mirror is None
        and not target.archives
    ):
        raise UsageError(
            f"{where} has no archives", f"Set apt_from to a copy of a Pi's apt settings. See {_HOW_TO}."
        )
    if target.image and target.mirror is None and not target.archives and target.suite not in SUITES:
        raise UsageError(
            f"The image in {where} is of {target.suite}, and names no archive that the farm can use",
            "Give the target a mirror and a keyring.",
        )
    if target.architecture == "armv6l" and target.mirror is None:
        raise UsageError(
            f"{where} is for armv6l and has no mirror, but Debian's own packages need ARMv7",
            f"Give it the mirror and keyring of an ARMv6 archive, such as Raspbian. See {_HOW_TO}.",
        )
    shipped = SUITES.get(target.suite, (target.python,))[0].rpartition(".")[0]
    if target.python_minor != shipped and "mirror" not in keys and not target.has_own_python:
        raise UsageError(
            f"{where} asks for Python {target.python}, but {target.suite} has only Python {shipped}",
            "Give that Python as python_archive, or leave python out. See docs/how-to/other-pythons.md.",
        )
