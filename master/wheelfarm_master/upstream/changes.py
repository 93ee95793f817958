"""What to believe of a fetched page, and how it differs from the listing that the farm holds."""

from dataclasses import replace

from packaging.version import Version

from wheelfarm_master.upstream.listing import Listing
from wheelfarm_master.upstream.project_page import Page


def believed_listing(previous: Listing | None, serial: int | None, page: Page) -> Listing:
    """The page's listing. But a page that has lost its end deletes nothing, and nor does an empty one
    unless its serial, against the `serial` on record, shows that the project has really changed.
    """
    listing = page.listing
    if previous is None or listing.is_quarantined or listing == previous:
        return listing
    if not listing.files:
        has_changed = serial is not None and (page.serial or 0) > serial
        return listing if page.declares_no_files and has_changed else previous
    if page.is_whole:
        return listing
    present = {file.filename for file in listing.files}
    kept = tuple(file for file in previous.files if file.filename not in present)
    return replace(listing, files=listing.files + kept) if kept else listing


def changed_versions(previous: Listing | None, listing: Listing) -> set[Version]:
    """The releases that have appeared, gone or changed in any way."""
    if previous is None:
        return set(listing.releases)
    before, after = previous.releases, listing.releases
    return {version for version in before.keys() | after.keys() if before.get(version) != after.get(version)}
