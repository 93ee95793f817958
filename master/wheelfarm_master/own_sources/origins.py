"""The dependencies that an own project takes from elsewhere than upstream, which its wheel does not say."""

from collections.abc import Sequence

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.targets import Target
from wheelfarm_master.manifests.documents import Document
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.locations import KnownIndexes
from wheelfarm_master.manifests.manifest import Placed
from wheelfarm_master.manifests.project_files import read_sources
from wheelfarm_master.manifests.requirements import name_before_location, normalised
from wheelfarm_master.own_sources.metadata import Declaration


def taken_from_elsewhere(
    declaration: Declaration, targets: Sequence[Target], indexes: KnownIndexes
) -> list[Placed]:
    """Those with a source or a private index of their own, under any extra."""
    try:
        return _from_elsewhere(declaration.project_file, targets, indexes) if declaration.project_file else []
    except UsageError:
        # The backend may understand more of the file, and only --with-deps has to refuse it.
        return []


def _from_elsewhere(document: Document, targets: Sequence[Target], indexes: KnownIndexes) -> list[Placed]:
    extras = document.by_name("project", "optional-dependencies")
    draft = ManifestDraft(
        targets, normalised([*extras, *document.table("tool", "poetry", "extras")]), indexes=indexes
    )
    # An index that is searched for every dependency is left out, since it is mostly a mirror of upstream.
    read_sources(document, draft, with_dependencies=True)
    texts = document.each(document.table("project"), "dependencies", str)
    texts += [text for extra in extras for text in document.each(extras, extra, str)]
    # The wheel repeats `name @ URL`, so no installer would ask an index for that name.
    given_by_url = {name_before_location(text) for text in texts}
    found = [*draft.own_sources, *(each for refusal in draft.refusals for each in refusal.from_private_index)]
    return [each for each in found if each.entry.name and each.entry.name not in given_by_url]
