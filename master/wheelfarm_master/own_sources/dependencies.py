"""The further own sources that a snapshot depends on, and which of them may be fetched."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from wheelfarm_common.model.builds import SourceMetadata
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.locations import Location
from wheelfarm_master.manifests.manifest import Placed
from wheelfarm_master.manifests.project_files import read_sources
from wheelfarm_master.manifests.requirements import Entry, devices_of
from wheelfarm_master.manifests.tool_tables import default_index
from wheelfarm_master.own_sources.taking import Taken


def further_sources(
    taken: Taken, metadata: SourceMetadata, placed: Placed, manifest: ManifestDraft, *, with_deps: bool
) -> Iterator[Placed]:
    """Each as a constraint, which says where a project comes from if it is needed.

    The sources of build requirements are given even without `with_deps`. A dependency on a private index
    becomes one of the manifest's refusals.
    """
    targets = list(dict.fromkeys(device.target for device in placed.devices))
    needs = ManifestDraft(targets, placed.entry.extras, indexes=manifest.indexes)
    if document := taken.declaration.project_file:
        index = default_index(document, needs) if with_deps else ""
        read_sources(document, needs, with_dependencies=with_deps, index=index)
    origin = f"{metadata.name} {metadata.version}"
    declared = {each.entry.name for each in needs.own_sources}
    for text in metadata.requirements if with_deps else ():
        # A backend writes a path dependency as the path that it had in the sandbox.
        entry = needs.parse(text, origin, [Path("/")])
        if entry and entry.location and entry.name not in declared:
            needs.take(entry, origin, extras=placed.entry.extras)
    for text in taken.declaration.requirements or () if with_deps else ():
        entry = needs.parse(text, origin, [Path("/")])
        if entry and not entry.location:
            needs.take(entry, origin, extras=placed.entry.extras)
    for target in targets:
        for want in needs.wants[target.name]:
            if want.name in manifest.links.files and want.name not in manifest.own_names:
                entry = Entry(want.name, want.specifier, want.extras)
                yield from manifest.linked_sources(entry, origin, devices_of(target))
    for refusal in needs.refusals:
        if refusal.name and refusal.name not in manifest.own_names:
            cause = refusal.message.partition(": ")[2]
            constraints = [replace(each, is_constraint=True) for each in refusal.from_private_index]
            manifest.refuse(origin, cause, refusal.name, placed.devices, if_private=constraints)
    for each in needs.own_sources:
        if each.entry.name in manifest.own_names:
            yield Placed(each.entry, origin, each.devices, is_constraint=True)
            continue
        with manifest.reporting(origin, each.entry.name):
            assert each.entry.location
            entry = replace(each.entry, location=_as_seen_from(taken, each.entry.name, each.entry.location))
            yield Placed(entry, origin, each.devices, is_constraint=True)


def _as_seen_from(taken: Taken, name: str | None, location: Location) -> Location:
    """Only a folder on this machine is the operator's own word. A fetched project can't reach into it."""
    if taken.location.kind == "path" and Path(taken.location.address).is_dir():
        return location
    path = Path(location.address, location.subdirectory)
    if location.kind == "path" and taken.checkout and path.is_relative_to(taken.checkout.resolve()):
        return replace(taken.location, subdirectory=str(path.relative_to(taken.checkout.resolve())))
    is_local_repository = location.kind == "git" and location.is_local and taken.location.is_local
    if "${" in location.address + location.ref or (location.is_local and not is_local_repository):
        raise ValueError(
            f"Can't build {name}: it is given by a path or a variable of this machine, which a fetched source"
            " may not use. Name its source in the command too."
        )
    return location
