"""Telling the own sources in --find-links folders from the copies of public releases there."""

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName
from sqlalchemy import Engine

from wheelfarm_common.index_pages.listing import Listing
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_master.catalogue.private_names import is_private
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.contents import wheel_records
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.find_links import UNCHOSEN
from wheelfarm_master.manifests.manifest import by_name
from wheelfarm_master.manifests.requirements import Alternatives, Entry, devices_of, intersection


def take_linked_files(draft: ManifestDraft, database: Engine, settings: Settings) -> None:
    """Add an own source for each requirement that such a folder answers with a file of the team's own.

    A folder that `pip download` or `--out` has filled must not make a name private, or replace its source.
    """
    links = draft.links
    for name, files in list(links.files.items()):
        known = _known_hashes(name, database, settings)
        if known and all(hash_file(file.path) in known for file in files):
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


def _known_hashes(name: NormalizedName, database: Engine, settings: Settings) -> set[str]:
    """Of upstream's files, and of the farm's wheels, but for those that it took from such a folder."""
    with database.connect() as connection:
        wheels = wheel_records(connection, settings.keep_deleted, names=[name])
        known = {each.sha256 for each in wheels if not (each.sdist and each.sdist.filename.endswith(".whl"))}
        if is_private(connection, name):
            return known
    from wheelfarm_master.upstream.fetching import fetch_listing  # The HTTP client is slow to import.

    listing = fetch_listing(settings.upstream, name) or Listing(name)
    return known | {file.hashes.get("sha256", "") for file in listing.files}
