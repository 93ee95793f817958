"""Telling the own sources in --find-links folders from the copies of public releases there."""

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName
from sqlalchemy import Engine

from wheelfarm_common.index_pages.listing import Listing
from wheelfarm_master.catalogue.private_names import is_private
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.contents import wheel_records
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.find_links import UNCHOSEN
from wheelfarm_master.manifests.manifest import by_name
from wheelfarm_master.manifests.requirements import Alternatives, Entry, devices_of, intersection
from wheelfarm_master.storage.blobs import hash_file
from wheelfarm_master.upstream.fetching import fetch_listing


def take_linked_files(draft: ManifestDraft, database: Engine, settings: Settings) -> None:
    """Add an own source for each requirement that such a folder answers with a file of the team's own.

    A folder that `pip download` or `--out` has filled must not make public names private.
    """
    links = draft.links
    for name, files in list(links.files.items()):
        public = _public_hashes(name, database, settings)
        if public and all(hash_file(file.path) in public for file in files):
            del links.files[name]
            if links.is_exclusive:
                versions = tuple(SpecifierSet(f"=={file.version}") for file in files)
                draft.take(Entry(name, Alternatives("", [versions])), "--find-links", constraint=True)
    draft.overrides.indexes[:0] = [(name, UNCHOSEN) for name in links.files]
    named = {placed.entry.name for placed in draft.own_sources}
    for target in draft.targets:
        for name, wants in by_name(draft.wants[target.name]).items():
            if name in links.files and name not in named:
                extras = frozenset(extra for want in wants for extra in want.extras)
                entry = Entry(
                    name, intersection([want.specifier for want in wants]), extras, hashes=wants[0].hashes
                )
                draft.own_sources += draft.linked_sources(entry, wants[0].origin, devices_of(target))


def _public_hashes(name: NormalizedName, database: Engine, settings: Settings) -> set[str]:
    """Of upstream's files, and of the wheels that the farm has built from them."""
    with database.connect() as connection:
        if is_private(connection, name):
            return set()
        built = {wheel.sha256 for wheel in wheel_records(connection, settings.keep_deleted, names=[name])}
    listing = fetch_listing(settings.upstream, name) or Listing(name)
    return built | {file.hashes.get("sha256", "") for file in listing.files}
