"""The software bill of materials of a wheel or an application, in CycloneDX 1.6."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from packageurl import PackageURL

from wheelfarm_common import __version__
from wheelfarm_common.model.inventory import Library
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import iso_time
from wheelfarm_master.audits.osv import debian_release, split_debian_version
from wheelfarm_master.index.contents import WheelContents, WheelRecord

MEDIA_TYPE = "application/vnd.cyclonedx+json"

Component = dict[str, Any]

_ALGORITHMS = {"md5": "MD5", "sha1": "SHA-1", "sha256": "SHA-256", "sha384": "SHA-384", "sha512": "SHA-512"}
_UNREAD = "The farm has not built or examined this wheel, so its libraries are unknown."
_UNRECORDED = (
    "No slave recorded what went into this wheel. Its libraries are read from the names in its binaries, "
    "and static linking, patches and crates are unknown."
)


def sbom_of(wheel: WheelRecord, target: Target | None) -> dict[str, Any]:
    """`target` is None when the farm no longer has the wheel's."""
    subject = _wheel(wheel)
    required = [*(_library(each, target) for each in wheel.libraries), *_crates(wheel)]
    tools = [*_build_requirements(wheel), *_build_packages(wheel, target)]
    document = _document(
        subject, [*_patches(wheel), *required, *tools], target, {subject["bom-ref"]: required}
    )
    document["serialNumber"] = uuid.uuid5(uuid.NAMESPACE_URL, f"wheelfarm:{wheel.target}/{wheel.sha256}").urn
    document["metadata"]["timestamp"] = iso_time(wheel.published_at)
    return document


def application_sbom(
    name: str, wheels: Sequence[WheelContents], own_libraries: Sequence[Library], target: Target
) -> dict[str, Any]:
    """Only what reaches a device. Scanners ignore a scope, and would report the flaws of every build tool."""
    facts = _properties([("target", target.name)])
    subject = _component("application", name, None, type="application", properties=facts)
    parts = [_wheel(wheel) for wheel in wheels]
    needs = {subject["bom-ref"]: [*parts, *(_library(each, target) for each in own_libraries)]}
    for wheel, part in zip(wheels, parts, strict=True):
        # One component for a package, whichever of its files the wheels load. Scanners report each apart.
        used = [
            each if each.is_inside or not each.package else replace(each, name="") for each in wheel.libraries
        ]
        needs[part["bom-ref"]] = [*(_library(each, target) for each in used), *_crates(wheel)]
    return _document(subject, [each for needed in needs.values() for each in needed], target, needs)


def _document(
    subject: Component,
    components: list[Component],
    target: Target | None,
    needs: Mapping[str, list[Component]],
) -> dict[str, Any]:
    if target and (release := debian_release(target.suite)):
        # Trivy matches a Debian package only if the document names the system in this way.
        components = [*components, _component("system", "debian", release, type="operating-system")]
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "wheelfarm", "version": __version__}]},
            "component": subject,
        },
        "components": _distinct(components),
        "dependencies": [
            {"ref": reference, "dependsOn": [each["bom-ref"] for each in _distinct(needed)]}
            for reference, needed in needs.items()
        ],
    }


def _wheel(wheel: WheelContents) -> Component:
    facts = [("target", wheel.target), ("filename", wheel.filename)]
    if isinstance(wheel, WheelRecord):
        facts += [("requires-dist", requirement) for requirement in wheel.dependencies]
    if wheel.inventory is None:
        facts.append(("incomplete", _UNREAD if wheel.is_unread else _UNRECORDED))
    # A scanner would look a private name up among the advisories of a stranger's project.
    kind = "generic" if wheel.private else "pypi"
    purl = _purl(kind, wheel.name, wheel.version, {"file_name": wheel.filename})
    component = _component("wheel", wheel.name, wheel.version, purl=purl, properties=_properties(facts))
    component["hashes"] = _hashes({"sha256": wheel.sha256})
    if isinstance(wheel, WheelRecord) and (source := _source(wheel)):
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


def _library(library: Library, target: Target | None) -> Component:
    facts = [("linkage", library.linkage.value), ("file", library.name), ("source-package", library.source)]
    name, role = library.package or library.name, f"{library.linkage}:{library.name}"
    component = _component(role, name, library.version, scope="required", properties=_properties(facts))
    # Code inside the wheel with no known version may be the project's own copy, and not Debian's.
    if not library.package or (library.is_inside and not library.version):
        return component
    # Debian's advisories name source packages. Grype reads them from the purl, and Trivy from properties.
    upstream = None
    if library.source_version:
        upstream = f"{library.source}@{library.source_version}"
    elif library.source != library.package:
        upstream = library.source
    component["purl"] = _debian_purl(library.package, library.version, target, upstream, library.suite)
    if library.source and (version := library.source_version or library.version):
        component["properties"] += _trivy_source(library.source, version)
    return component


def _trivy_source(source: str, version: str) -> list[dict[str, str]]:
    epoch, upstream, revision = split_debian_version(version)
    facts = {"SrcName": source, "SrcEpoch": epoch, "SrcVersion": upstream, "SrcRelease": revision}
    return [{"name": f"aquasecurity:trivy:{name}", "value": value} for name, value in facts.items() if value]


def _debian_purl(
    package: str,
    version: str | None,
    target: Target | None,
    upstream: str | None = None,
    suite: str | None = None,
) -> str:
    qualifiers = {"upstream": upstream}
    if target:
        suite = suite or target.suite
        release = debian_release(suite)
        qualifiers |= {
            "arch": target.machine.debian,
            "distro": f"debian-{release}" if release else suite,
        }
    return _purl("deb", package, version, qualifiers)


def _crates(wheel: WheelContents) -> Iterator[Component]:
    for crate in wheel.inventory.crates if wheel.inventory else ():
        name, _, version = crate.partition("@")
        yield _component("crate", name, version, scope="required", purl=_purl("cargo", name, version))


def _build_requirements(wheel: WheelRecord) -> Iterator[Component]:
    for requirement in wheel.build_requirements:
        name, _, version = requirement.partition("==")
        yield _build_tool("build-requirement", name, version, _purl("pypi", name, version))


def _build_packages(wheel: WheelRecord, target: Target | None) -> Iterator[Component]:
    versions = dict(each.partition("=")[::2] for each in wheel.added_packages)
    versions |= wheel.inventory.debian_packages if wheel.inventory else {}
    for name, version in sorted(versions.items()):
        yield _build_tool("build-root", name, version, _debian_purl(name, version, target))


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
        {"alg": _ALGORITHMS[name], "content": text}
        for name, text in hashes.items()
        if name in _ALGORITHMS and text
    ]


def _properties(facts: Sequence[tuple[str, str | None]]) -> list[dict[str, str]]:
    return [{"name": f"wheelfarm:{name}", "value": value} for name, value in facts if value]


def _purl(
    kind: str, name: str, version: str | None, qualifiers: Mapping[str, str | None] | None = None
) -> str:
    given = {key: value for key, value in (qualifiers or {}).items() if value}
    return PackageURL(kind, "debian" if kind == "deb" else None, name, version, given).to_string()
