"""A Rust project's crates, fetched in a step that has the network and runs none of the project's code.

Cargo obeys a project's own configuration, which can name programs and hosts. So it never sees the project:
it vendors the dependencies of a manifest that is written here, from crate names and versions alone.
"""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import DownloadError
from wheelfarm_slave.building.source import Source
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.machine import certificate_bundle
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.sandbox.runner import capture

MAX_CRATES = 2000
MAX_MANIFESTS = 50
INDEX_VARIABLE = "CARGO_REGISTRIES_MIRROR_INDEX"
"""As cargo spells the address of a registry called `mirror`. Without it, cargo uses its usual registry."""

_CRATE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_+-]{0,63}")
_VERSION = re.compile(r"[A-Za-z0-9 .,*^~<>=+-]{1,100}")
_FEATURE = re.compile(r"\w[\w+.-]{0,63}", re.ASCII)
_SHA256 = re.compile(r"[0-9a-f]{64}")
_NAME_SERVICE = (Path("/etc/resolv.conf"), Path("/etc/hosts"))
_PROXY_VARIABLES = (
    *("CARGO_HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"),
    *("all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"),
)
# The name by which every lock file knows the usual registry, whichever mirror the crates come from.
_USUAL_REGISTRY = "registry+https://github.com/rust-lang/crates.io-index"
_REPLACEMENT = '[source.crates-io]\nreplace-with = "farm"\n\n[source.farm]\n'


@dataclass(frozen=True, order=True)
class Crate:
    name: str
    version: str
    features: tuple[str, ...] = ()
    default_features: bool = False
    checksum: str = ""


def wanted_crates(locks: Iterable[str], manifests: Iterable[str], pyproject: str = "") -> list[Crate]:
    """Exactly what the lock files pin or, with none, what the manifests ask for. Git sources are left out."""
    crates = [crate for text in locks for crate in _locked(_parse(text))]
    crates = crates or list(_declared([_parse(text) for text in manifests], _parse(pyproject)))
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


def lock_for(crates: Iterable[Crate]) -> str:
    """Cargo refuses a yanked crate that a manifest asks for, unless a lock file has it already."""
    entries = [
        f'[[package]]\nname = "{crate.name}"\nversion = "{crate.version[1:]}"\n'
        f'source = "{_USUAL_REGISTRY}"\nchecksum = "{crate.checksum}"\n'
        for crate in crates
        if crate.checksum
    ]
    return "\n".join(["version = 3\n", *entries]) if entries else ""


def crate_mounts(attempt: Attempt, recipe: Recipe) -> list[Mount]:
    """Mounts that give an offline build its crates, if its recipe asks for them."""
    crates = _crates_of(attempt.sdist()) if recipe.options.fetch_crates else []
    if not crates:
        return []
    manifest, lock, index = manifest_for(crates), lock_for(crates), os.environ.get(INDEX_VARIABLE)

    def fetch(folder: Path) -> None:
        attempt.slot.farm.progress("fetching Rust crates")
        attempt.log.note(f"fetching {len(crates)} Rust crates")
        _vendor(folder, manifest, lock, index, _root_with_cargo(attempt, recipe), attempt)

    key = cache_key(attempt.order.project, manifest, lock, index)
    folder = attempt.roots.cache.entry("crates", key, fetch)
    # Cargo reads the configuration of every folder above the one that it builds in.
    return [Mount(folder / "vendor", "/opt/crates"), Mount(folder / "offline", "/.cargo")]


def _root_with_cargo(attempt: Attempt, recipe: Recipe) -> Root:
    if not attempt.order.target.image:
        return attempt.native.without_wheels(attempt.roots.build(recipe.debian_packages), recipe.options).root
    # An image's programs must not get the network, nor choose the crates that other targets get.
    roots = attempt.roots.official
    return roots.runtime(["cargo-web", "rustc-web"] if roots.has_package("cargo-web") else ["cargo", "rustc"])


def _vendor(folder: Path, manifest: str, lock: str, index: str | None, root: Root, attempt: Attempt) -> None:
    files = {
        "Cargo.toml": manifest,
        **({"Cargo.lock": lock} if lock else {}),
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
    environment |= {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ}
    if certificates := certificate_bundle():
        mounts.append(Mount(certificates, "/opt/certificates.pem"))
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
        output = without_credentials(output)
        attempt.log.note(output[-4000:])
        raise DownloadError(
            f"Cargo could not fetch the crates: {one_line(output[output.find('error') :], 300)}",
            f"Check that the slave reaches the crate registry, or set {INDEX_VARIABLE} to a mirror.",
        )


def _crates_of(source: Source) -> list[Crate]:
    """By its topmost lock file, or else by all of its manifests."""
    locks = sorted((name for name in source.members if Path(name).name == "Cargo.lock"), key=len)[:1]
    manifests = [name for name in source.members if Path(name).name == "Cargo.toml"][:MAX_MANIFESTS]
    texts = source.read_texts([*locks, *manifests, "pyproject.toml"])
    return wanted_crates([texts[x] for x in locks], [texts[x] for x in manifests], texts["pyproject.toml"])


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
                # The first format kept its checksums in a table of their own.
                older = _table(lock, "metadata").get(f"checksum {name} {version} ({source})")
                checksum = str(package.get("checksum", older))
                yield Crate(name, f"={version}", checksum=checksum if _SHA256.fullmatch(checksum) else "")


def _table(table: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def _texts_in(value: Any) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def _declared(manifests: list[dict[str, Any]], pyproject: dict[str, Any]) -> Iterator[Crate]:
    """Cargo resolves with all of a project's features on, and `name/feature` turns on one of a dependency."""
    shared = {k: v for each in manifests for k, v in _table(each, "workspace", "dependencies").items()}
    of_backend = _texts_in(_table(pyproject, "tool", "maturin").get("features"))
    for manifest in manifests:
        turned_on = [each for value in _table(manifest, "features").values() for each in _texts_in(value)]
        pairs = [each.replace("?/", "/").partition("/")[::2] for each in (*turned_on, *of_backend)]
        for name, details in _dependencies(manifest):
            features = [feature for owner, feature in pairs if owner == name]
            features += _texts_in(_table(details).get("features"))
            if crate := _dependency(name, shared.get(name) if _table(details).get("workspace") else details):
                wanted = sorted({*crate.features, *filter(_FEATURE.fullmatch, features)})
                has_defaults = crate.default_features or _table(details).get("default-features") is True
                yield replace(crate, features=tuple(wanted), default_features=has_defaults)


def _dependencies(manifest: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Tables of dependencies also lie below `target.CONDITION`."""
    for table in (manifest, *map(_table, _table(manifest, "target").values())):
        for key in table:
            if key.endswith("dependencies"):
                yield from _table(table, key).items()


def _dependency(name: str, details: Any) -> Crate | None:
    details = {"version": details} if isinstance(details, str) else _table(details)
    if "version" not in details or details.keys() & {"git", "path"}:
        return None
    features = tuple(filter(_FEATURE.fullmatch, _texts_in(details.get("features"))))
    has_defaults = details.get("default-features") is not False
    return Crate(str(details.get("package", name)), str(details["version"]), features, has_defaults)
