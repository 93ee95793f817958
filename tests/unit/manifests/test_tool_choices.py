"""A project file or a lock file gives what its own tool installed from it, as recorded."""

import re

import pytest

from tests.support.offers import Index
from tests.support.project_tools import CASES, INDEX, RELEASES, recorded, write_case
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.file_formats import read_files
from wheelfarm_master.manifests.locations import KnownIndexes
from wheelfarm_master.manifests.resolver import resolve

PC = BUILT_IN_TARGETS["bookworm-x86_64"]
RECORDED = recorded()
EXPORTS = ("pylock.toml", "requirements.txt")
FILES = [(name, file) for name, case in CASES.items() for file in ["", *RECORDED[name]["locks"]]]


def read(name, file, folder):
    path = write_case(name, folder)
    if file:
        path = folder / file
        path.write_text("\n".join(RECORDED[name]["locks"][file]))
    # An export has the extras and groups in it already.
    extras, groups = (
        frozenset(() if file in EXPORTS else CASES[name].get(key, ())) for key in ("extras", "groups")
    )
    manifest = ManifestDraft([PC], extras, groups, KnownIndexes([f"{INDEX}/simple"]))
    read_files(manifest, [path])
    assert manifest.problems == []
    return manifest


@pytest.mark.parametrize(("name", "file"), FILES)
def test_the_choice_is_the_tools(name, file, tmp_path):
    manifest = read(name, file, tmp_path)
    chosen = [str(spec) for spec in manifest.finish().specs(PC)]
    if file not in EXPORTS:
        resolution = resolve(manifest.finish(), PC, Index(RELEASES))
        resolved = [f"{project}=={version}" for project, version in resolution.releases]
        assert not resolution.unmet and (not file or sorted(resolved) == sorted(chosen))
        chosen = resolved
    own = [f"{each.entry.name or 'lib'}==1.0" for each in manifest.own_sources]
    assert sorted(chosen + own) == RECORDED[name]["installed"]


@pytest.mark.parametrize(("name", "file"), [each for each in FILES if each[0].endswith("own-sources")])
def test_own_sources_are_found_as_each_tool_writes_them(name, file, tmp_path):
    folder, checkout = sorted(
        (each.entry.location for each in read(name, file, tmp_path).own_sources), key=str
    )
    assert (folder.kind, folder.address) == ("path", str(tmp_path / "lib"))
    assert re.fullmatch(r"(file|https)://[\w.]*/repository", checkout.address)
    assert (checkout.kind, checkout.subdirectory) == ("git", "pinned")
    assert len(checkout.ref) == 40 if file else checkout.ref == "v1"


@pytest.mark.parametrize(("name", "file"), [each for each in FILES if each[1]])
def test_every_locked_release_keeps_its_hashes(name, file, tmp_path):
    wants = read(name, file, tmp_path).wants[PC.name]
    assert wants and all(
        len(digest) == len("sha256:") + 64 for want in wants for digest in want.hashes.digests
    )
