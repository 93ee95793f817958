"""A Rust project's crates, fetched in a step that has the network and runs none of the project's code.

Cargo obeys a project's own configuration, which can name programs and hosts. So it never sees the project:
it vendors the dependencies of a manifest that is written here, from crate names and versions alone.
"""

import json
import os
import re
import ssl
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelfarm_common.model.text import one_line
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import DownloadError
from wheelfarm_slave.building.source import Source
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.sandbox.runner import capture

MAX_CRATES = 2000
MAX_MANIFESTS = 50
INDEX_VARIABLE = "CARGO_REGISTRIES_MIRROR_INDEX"
"""As cargo spells the address of a registry called `mirror`. Without it, cargo uses its usual registry."""

_CRATE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_+-]{0,63}")
_VERSION = re.compile(r"[A-Za-z0-9 .,*^~<>=+-]{1,100}")
_NAME_SERVICE = (Path("/etc/resolv.conf"), Path("/etc/hosts"))
_REPLACEMENT = '[source.crates-io]\nreplace-with = "farm"\n\n[source.farm]\n'


@dataclass(frozen=True, order=True)
class Crate:
    name: str
    version: str
    features: tuple[str, ...] = ()
    default_features: bool = False


def wanted_crates(locks: Iterable[str], manifests: Iterable[str]) -> list[Crate]:
    """Exactly what the lock files pin or, with none, what the manifests ask for. Git sources are left out."""
    crates = [crate for text in locks for crate in _locked(_parse(text))]
    crates = crates or [crate for text in manifests for crate in _declared(_parse(text))]
    valid = {each for each in crates if _CRATE.fullmatch(each.name) and _VERSION.fullmatch(each.version)}
    return sorted(valid)[:MAX_CRATES]


def manifest_for(crates: Iterable[Crate]) -> str:
    lines = ['[package]\nname = "wanted"\nversion = "0.0.0"\nedition = "2018"\n\n[dependencies]']
    for number, crate in enumerate(crates):
        lines.append(
            f'crate{number} = {{ package = "{crate.name}", version = "{crate.version}", '
            f"default-features = {json.dumps(crate.default_features)}, "
            f"features = {json.dumps(crate.features)} }}"
        )
    return "\n".join(lines) + "\n"


def crate_mounts(attempt: Attempt, root: Root) -> list[Mount]:
    """Mounts that give an offline build its crates. `root` has cargo."""
    source = attempt.sdist()
    locks = sorted(_members(source, "Cargo.lock"), key=len)[:1]
    crates = wanted_crates(_texts(source, locks), _texts(source, _members(source, "Cargo.toml")))
    if not crates:
        return []
    manifest, index = manifest_for(crates), os.environ.get(INDEX_VARIABLE)

    def fetch(folder: Path) -> None:
        attempt.slot.farm.progress("fetching Rust crates")
        attempt.log.note(f"fetching {len(crates)} Rust crates")
        _vendor(folder, manifest, index, root, attempt)

    folder = attempt.roots.cache.entry("crates", cache_key(attempt.order.project, manifest, index), fetch)
    # Cargo reads the configuration of every folder above the one that it builds in.
    return [Mount(folder / "vendor", "/opt/crates"), Mount(folder / "offline", "/.cargo")]


def _vendor(folder: Path, manifest: str, index: str | None, root: Root, attempt: Attempt) -> None:
    files = {
        "Cargo.toml": manifest,
        "src/lib.rs": "",
        "offline/config.toml": f'{_REPLACEMENT}directory = "/opt/crates"\n',
        ".cargo/config.toml": f"{_REPLACEMENT}registry = {json.dumps(index)}\n" if index else "",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    mounts = [Mount(folder, "/mnt", writable=True)]
    mounts += [Mount(path.resolve(), str(path)) for path in _NAME_SERVICE if path.exists()]
    environment = {"CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS": "fallback"}
    if certificates := ssl.get_default_verify_paths().cafile:
        mounts.append(Mount(Path(certificates), "/opt/certificates.pem"))
        environment["CARGO_HTTP_CAINFO"] = "/opt/certificates.pem"
    ending, output = capture(
        root,
        ["cargo", "vendor", "--respect-source-config"],
        mounts=mounts,
        environment=environment,
        directory="/mnt",
        limits=attempt.limits(),
        scratch=attempt.slot.workspace,
        network=True,
    )
    if ending.exit_status:
        attempt.log.note(output[-4000:])
        raise DownloadError(
            f"Cargo could not fetch the crates: {one_line(output[output.find('error') :], 300)}",
            f"Check that the slave reaches the crate registry, or set {INDEX_VARIABLE} to a mirror.",
        )


def _members(source: Source, name: str) -> list[str]:
    return [member for member in source.members if member.rpartition("/")[2] == name][:MAX_MANIFESTS]


def _texts(source: Source, members: list[str]) -> Iterator[str]:
    return ((source.read(member) or b"").decode(errors="replace") for member in members)


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError):
        return {}


def _locked(lock: dict[str, Any]) -> Iterator[Crate]:
    packages = lock.get("package")
    for package in packages if isinstance(packages, list) else []:
        match package:
            case {"name": str(name), "version": str(version), "source": str(source)} if "git+" not in source:
                yield Crate(name, f"={version}")


def _declared(table: dict[str, Any], depth: int = 0) -> Iterator[Crate]:
    """Tables of dependencies also lie below `workspace` and `target.CONDITION`."""
    for key, value in table.items():
        if isinstance(value, dict) and key.endswith("dependencies"):
            yield from filter(None, (_dependency(*entry) for entry in value.items()))
        elif isinstance(value, dict) and depth < 2:
            yield from _declared(value, depth + 1)


def _dependency(name: str, details: Any) -> Crate | None:
    if isinstance(details, str):
        details = {"version": details}
    if not isinstance(details, dict) or "version" not in details or details.keys() & {"git", "path"}:
        return None
    listed = details.get("features")
    features = [each for each in (listed if isinstance(listed, list) else []) if _CRATE.fullmatch(str(each))]
    has_defaults = details.get("default-features") is not False
    return Crate(
        str(details.get("package", name)), str(details["version"]), tuple(map(str, features)), has_defaults
    )
