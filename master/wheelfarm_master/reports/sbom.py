"""A wheel's software bill of materials, in CycloneDX 1.6. The same wheel always gives the same document."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlencode

from wheelfarm_common import __version__
from wheelfarm_common.model.inventory import Library, Linkage
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import iso_time
from wheelfarm_master.index.contents import WheelRecord

MEDIA_TYPE = "application/vnd.cyclonedx+json"

Component = dict[str, Any]

_ALGORITHMS = {"md5": "MD5", "sha1": "SHA-1", "sha256": "SHA-256", "sha384": "SHA-384", "sha512": "SHA-512"}
_UNRECORDED = (
    "No slave recorded what went into this wheel. Its libraries are read from the names in its binaries, "
    "and static linking, patches and crates are unknown."
)


def sbom_of(wheel: WheelRecord, target: Target | None) -> dict[str, Any]:
    """`target` is None when the farm no longer has the wheel's."""
    distribution = {"arch": target.machine.debian, "distro": target.suite} if target else {}
    libraries = [_library(each, distribution) for each in wheel.libraries]
    required = _distinct([*libraries, *_crates(wheel)])
    tools = _distinct([*_build_requirements(wheel), *_build_packages(wheel, distribution)])
    subject = _subject(wheel)
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, f"wheelfarm:{wheel.target}/{wheel.sha256}").urn,
        "version": 1,
        "metadata": {
            "timestamp": iso_time(wheel.published_at),
            "tools": {"components": [{"type": "application", "name": "wheelfarm", "version": __version__}]},
            "component": subject,
        },
        "components": [*_patches(wheel), *required, *tools],
        "dependencies": [{"ref": subject["bom-ref"], "dependsOn": [each["bom-ref"] for each in required]}],
    }


def _subject(wheel: WheelRecord) -> Component:
    facts = [("target", wheel.target), ("filename", wheel.filename)]
    facts += [("requires-dist", requirement) for requirement in wheel.dependencies]
    facts += [] if wheel.inventory else [("incomplete", _UNRECORDED)]
    # A scanner would look a private name up among the advisories of a stranger's project.
    purl = _purl(
        "generic" if wheel.private else "pypi", wheel.name, wheel.version, {"file_name": wheel.filename}
    )
    component = _component("wheel", wheel.name, wheel.version, purl=purl, properties=_properties(facts))
    component["hashes"] = _hashes({"sha256": wheel.sha256})
    if source := _source(wheel):
        patches = [{"type": "unofficial", "diff": {"url": quote(each["name"])}} for each in _patches(wheel)]
        component["pedigree"] = {"ancestors": [source], "patches": patches}
    return component


def _source(wheel: WheelRecord) -> Component | None:
    listed = wheel.sdist
    if wheel.inventory:
        filename, hashes = wheel.inventory.source_filename, {"sha256": wheel.inventory.source_sha256}
    elif listed:
        filename, hashes = listed.filename, listed.hashes
    else:
        return None
    source = _component("source", filename, wheel.version, type="file", hashes=_hashes(hashes))
    if listed and listed.url and listed.filename == filename:
        source["externalReferences"] = [{"type": "source-distribution", "url": listed.url}]
    return source


def _patches(wheel: WheelRecord) -> Iterator[Component]:
    for name, sha256 in (wheel.inventory.patches if wheel.inventory else {}).items():
        yield _component("patch", name, None, type="file", hashes=_hashes({"sha256": sha256}))


def _library(library: Library, distribution: Mapping[str, str]) -> Component:
    facts = [("linkage", library.linkage.value), ("file", library.name), ("source-package", library.source)]
    is_inside = library.linkage in (Linkage.STATIC, Linkage.BUNDLED)
    name, role = library.package or library.name, f"{library.linkage}:{library.name}"
    component = _component(role, name, library.version, scope="required", properties=_properties(facts))
    # Code inside the wheel with no known version may be the project's own copy, and not Debian's.
    if library.package and (library.version or not is_inside):
        upstream = {"upstream": library.source} if library.source not in (None, library.package) else {}
        component["purl"] = _purl(
            "deb/debian", library.package, library.version, {**distribution, **upstream}
        )
    return component


def _crates(wheel: WheelRecord) -> Iterator[Component]:
    for crate in wheel.inventory.crates if wheel.inventory else ():
        name, _, version = crate.partition("@")
        yield _component("crate", name, version, scope="required", purl=_purl("cargo", name, version))


def _build_requirements(wheel: WheelRecord) -> Iterator[Component]:
    for requirement in wheel.build_requirements:
        name, _, version = requirement.partition("==")
        yield _build_tool("build-requirement", name, version, _purl("pypi", name, version))


def _build_packages(wheel: WheelRecord, distribution: Mapping[str, str]) -> Iterator[Component]:
    versions = dict(each.partition("=")[::2] for each in wheel.added_packages)
    versions |= wheel.inventory.debian_packages if wheel.inventory else {}
    for name, version in sorted(versions.items()):
        yield _build_tool("build-root", name, version, _purl("deb/debian", name, version, distribution))


def _build_tool(role: str, name: str, version: str, purl: str) -> Component:
    """CycloneDX calls what is not needed at run time excluded."""
    return _component(
        role, name, version, scope="excluded", purl=purl, properties=_properties([("role", role)])
    )


def _component(role: str, name: str, version: str | None, **fields: object) -> Component:
    identity = {"bom-ref": f"{role}:{name}@{version or ''}", "type": "library", "name": name}
    return identity | ({"version": version} if version else {}) | fields


def _distinct(components: list[Component]) -> list[Component]:
    return list({each["bom-ref"]: each for each in components}.values())


def _hashes(hashes: Mapping[str, str]) -> list[dict[str, str]]:
    return [
        {"alg": _ALGORITHMS[name], "content": text} for name, text in hashes.items() if name in _ALGORITHMS
    ]


def _properties(facts: Sequence[tuple[str, str | None]]) -> list[dict[str, str]]:
    return [{"name": f"wheelfarm:{name}", "value": value} for name, value in facts if value]


def _purl(
    kind: str, name: str, version: str | None, qualifiers: Mapping[str, str | None] | None = None
) -> str:
    at = f"@{quote(version, safe=':')}" if version else ""
    query = f"?{urlencode(sorted(qualifiers.items()), quote_via=quote)}" if qualifiers else ""
    return f"pkg:{kind}/{quote(name, safe='')}{at}{query}"
