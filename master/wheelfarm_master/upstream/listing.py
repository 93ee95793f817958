"""The parts of a listing that the master works with."""

from wheelfarm_common.index_pages.listing import (
    SDIST_SUFFIXES,
    ListedFile,
    ListedRelease,
    Listing,
    parse_filename,
    project_name,
    read_version,
)

__all__ = [
    "SDIST_SUFFIXES",
    "ListedFile",
    "ListedRelease",
    "Listing",
    "parse_filename",
    "project_name",
    "read_version",
]
