"""Project files and lock files. test_tool_choices.py compares them with the tools that write them."""

from pathlib import Path

import pytest
from packaging.version import Version

from tests.support.offers import Index
from tests.support.repositories import pyproject, write_files
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.config.settings import public_index
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.file_formats import read_files
from wheelfarm_master.manifests.locations import KnownIndexes
from wheelfarm_master.manifests.resolver import resolve

SAMPLES = Path(__file__).parents[2] / "support" / "fleet_files"
PI = BUILT_IN_TARGETS["bookworm-armv7l"]
NEWER_PI = BUILT_IN_TARGETS["trixie-aarch64"]
KNOWN = KnownIndexes(["https://user:secret@index.example/simple/"], [PI.name])
LOCKS = ["uv.lock", "pylock.toml", "poetry.lock", "old/poetry.lock"]


def read(path, extras=(), groups=()):
    manifest = ManifestDraft([PI, NEWER_PI], frozenset(extras), frozenset(groups), KNOWN)
    read_files(manifest, [path])
    return manifest


def specs(manifest, target=PI):
    return sorted(str(spec) for spec in manifest.finish().specs(target))


def line_of(path, origin):
    return path.read_text().splitlines()[int(origin.removeprefix(f"{path}:").partition(":")[0]) - 1 :]


@pytest.mark.parametrize("name", LOCKS)
def test_a_lock_file_gives_the_pins_of_each_target(name):
    manifest = read(SAMPLES / name)
    assert specs(manifest) == ["gpio==0.7", "maths==1.0", "socks==1.7", "web==3.0"]
    assert specs(manifest, NEWER_PI) == ["maths==2.0", "socks==1.7", "web==3.0"]


@pytest.mark.parametrize("source", ["hg", "plugin"])
def test_poetry_takes_from_upstream_only_what_came_from_an_index(tmp_path, source):
    lock = tmp_path / "poetry.lock"
    lock.write_text((SAMPLES / "poetry.lock").read_text().replace('type = "git"', f'type = "{source}"'))
    manifest = read(lock)
    assert "private==1.0" not in specs(manifest) and source in manifest.problems[0]


@pytest.mark.parametrize("name", LOCKS)
def test_a_locked_checkout_is_an_own_source_with_its_line(name):
    [source] = read(SAMPLES / name).own_sources
    assert str(source.entry.location) == "git+https://code.example/private.git"
    assert line_of(SAMPLES / name, source.origin)[1] == 'name = "private"'


PROJECT = '[project]\ndependencies = ["ours==1", "web==1"]\n'
FROM_AN_INDEX = {
    "uv.lock": """
        package = [
            { name = "ours", version = "1", source = { registry = "URL" } },
            { name = "web", version = "1", source = { registry = "https://index.example/simple" } },
        ]""",
    "pylock.toml": """
        packages = [{ name = "ours", version = "1", index = "URL" }, { name = "web", version = "1" }]""",
    "pip/pylock.toml": """
        packages = [
            { name = "ours", wheels = [{ url = "URL/ours-1-py3-none-any.whl" }] },
            { name = "web", sdist = { url = "https://files.example/packages/ab/cd/%s/web-1.tar.gz" } },
        ]"""
    % ("0" * 60),
    "poetry.lock": """
        package = [
            { name = "ours", version = "1", source = { type = "legacy", url = "URL", reference = "team" } },
            { name = "web", version = "1" },
        ]""",
    "uv/pyproject.toml": PROJECT
    + """[tool.uv]
        sources.ours = { index = "team" }
        index = [{ name = "team", url = "URL", explicit = true }]""",
    "poetry/pyproject.toml": PROJECT
    + """[tool.poetry]
        dependencies.ours = { source = "team" }
        source = [{ name = "team", url = "URL", priority = "explicit" }]""",
    "pdm/pyproject.toml": PROJECT + '[[tool.pdm.source]]\nurl = "URL"\ninclude_packages = ["our*"]',
    "Pipfile": """
        source = [{ name = "pypi", url = "https://index.example/simple" }, { name = "team", url = "URL" }]
        packages = { ours = { version = "==1", index = "team" }, web = "==1" }""",
    "Pipfile.lock": """{
        "_meta": {"sources": [{"name": "team", "url": "URL"}]},
        "default": {"ours": {"version": "==1", "index": "team"},
                    "web": {"version": "==1", "index": "pypi"}}}""",
}


def read_with_index(tmp_path, name, text, url):
    (tmp_path / Path(name).name).write_text(text.replace("URL", url))
    return read(tmp_path / Path(name).name)


@pytest.mark.parametrize("name", FROM_AN_INDEX)
def test_an_entry_from_a_private_index_is_refused_by_name(tmp_path, name):
    manifest = read_with_index(tmp_path, name, FROM_AN_INDEX[name], "https://me:secret@team.example/simple")
    [problem] = manifest.problems
    assert "Can't build ours: it comes from the private index https://team.example/simple," in problem
    manifest.add("ours", "another line")
    assert specs(manifest) == ["web==1"]
    assert [*resolve(manifest.finish(), PI, Index({"web 1": ["ours"], "ours 1": []})).releases] == [
        ("web", Version("1"))
    ]
    manifest.admit_private({"ours"})
    assert (specs(manifest), manifest.problems) == (["ours==1", "web==1"], [])


@pytest.mark.parametrize("name", FROM_AN_INDEX)
@pytest.mark.parametrize(
    "url",
    [
        "http://INDEX.example/simple",
        public_index(),
        "http://farm.example:8080/bookworm-armv7l/simple/",
        "https://www.piwheels.example/simple",
    ],
)
def test_upstream_the_public_indexes_and_the_farm_are_not_private(tmp_path, name, url):
    manifest = read_with_index(tmp_path, name, FROM_AN_INDEX[name], url)
    assert (specs(manifest), manifest.problems) == (["ours==1", "web==1"], [])


@pytest.mark.parametrize(
    ("table", "is_searched"),
    [
        ('[[tool.uv.index]]\nurl = "URL"\ndefault = true', True),
        ('[tool.uv]\nindex-url = "URL"', True),
        ('[[tool.poetry.source]]\nname = "team"\nurl = "URL"', True),
        ('[[tool.pdm.source]]\nname = "pypi"\nurl = "URL"', True),
        ('[[tool.uv.index]]\nurl = "URL"', True),
        ('[tool.uv]\nfind-links = ["../wheels"]', True),
        ('[tool.uv.pip]\nextra-index-url = ["URL"]', True),
        ('[[tool.poetry.source]]\nname = "team"\nurl = "URL"\npriority = "supplemental"', False),
        ('[[tool.pdm.source]]\nname = "team"\nurl = "URL"', True),
    ],
)
def test_a_private_index_that_is_searched_for_every_project_refuses_all(tmp_path, table, is_searched):
    manifest = read_with_index(tmp_path, "pyproject.toml", PROJECT + table, "https://team.example/simple")
    assert [each.name for each in manifest.refusals] == (["ours", "web"] if is_searched else [])


@pytest.mark.parametrize("name", [*LOCKS, "pyproject.toml", "old/pyproject.toml"])
@pytest.mark.parametrize(
    ("choice", "added"), [({"extras": ["config"]}, "yaml"), ({"groups": ["dev"]}, "tester")]
)
def test_extras_and_groups_are_taken_when_named(name, choice, added):
    def names(manifest):
        return {spec.name for spec in manifest.finish().specs(PI)}

    assert names(read(SAMPLES / name, **choice)) - names(read(SAMPLES / name)) == {added}


@pytest.mark.parametrize("name", ["pyproject.toml", "old/pyproject.toml"])
def test_a_project_file_gives_ranges_and_keeps_private_names_off_the_index(name):
    manifest = read(SAMPLES / name)
    assert manifest.finish().specs(PI) == list(map(Spec.parse, ["web<4,>=3.0", "gpio", "maths<2,>=1.0"]))
    assert manifest.finish().specs(NEWER_PI) == list(map(Spec.parse, ["web<4,>=3.0", "maths>=2"]))
    assert [want.extras for want in manifest.wants[PI.name] if want.name == "web"] == [{"proxy"}]
    [source] = manifest.own_sources
    assert source.entry.name == "private" and "private" in line_of(SAMPLES / name, source.origin)[0]


@pytest.mark.parametrize("name", [*LOCKS, "pyproject.toml"])
def test_content_decides_the_format_whatever_the_name_and_encoding(name, tmp_path):
    (tmp_path / "piped").write_text((SAMPLES / name).read_text(), encoding="utf-16", newline="\r\n")
    assert specs(read(tmp_path / "piped"), NEWER_PI)[-1] == specs(read(SAMPLES / name), NEWER_PI)[-1]


@pytest.mark.parametrize("beside", ["README", "pyproject.toml"])
def test_an_old_poetry_lock_without_its_project_leaves_out_other_platforms(tmp_path, beside):
    (tmp_path / beside).write_text('[project]\ndependencies = ["unrelated"]')
    (tmp_path / "poetry.lock").write_text((SAMPLES / "old/poetry.lock").read_text())
    found = specs(read(tmp_path / "poetry.lock"))
    assert {"web==3.0", "socks==1.7"} <= set(found) and not {"colours==0.4", "yaml==6.0"} & set(found)


@pytest.mark.parametrize(
    ("constraint", "allowed"),
    [
        ("^0.2.3", "0.2.3"),
        ("~1.2.3", "1.2.3"),
        ("~1", "1.2.3 1.4 1.5"),
        ("1.2.*", "1.2.3"),
        (">= 1.2 < 1.5", "1.2.3 1.4"),
        ("^2 || ^0.3", "0.3 2"),
        ("1.4 || 2", "1.4 2"),
        (">1,!=1.4", "1.2.3 1.5 2"),
        ("!=1.*", "0.2.3 0.3 2"),
        ("~=1.4", "1.4 1.5"),
        (">2,<1", ""),
    ],
)
def test_poetry_constraints_allow_what_poetry_allows(tmp_path, constraint, allowed):
    (tmp_path / "pyproject.toml").write_text(f'[tool.poetry.dependencies]\na = "{constraint}"')
    [spec] = read(tmp_path / "pyproject.toml").finish().specs(PI)
    assert " ".join(spec.specifier.filter(["0.2.3", "0.3", "1.2.3", "1.4", "1.5", "2"])) == allowed


def test_a_malformed_poetry_constraint_is_refused_alone(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.poetry.dependencies]\na = "^^1"\nb = "*"')
    manifest = read(tmp_path / "pyproject.toml")
    assert specs(manifest) == ["b"] and ":2: Poetry can't read the dependency a" in manifest.problems[0]


def test_a_member_of_a_uv_workspace_finds_its_siblings(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.uv]\nworkspace.members = ["parts/*"]\nsources.our-lib.workspace = true'
    )
    for folder, text in {
        "app": 'name = "app"\ndependencies = ["our-lib"]',
        "lib": 'name = "Our_Lib"',
    }.items():
        (tmp_path / "parts" / folder).mkdir(parents=True)
        (tmp_path / "parts" / folder / "pyproject.toml").write_text(f"[project]\n{text}")
    [source] = read(tmp_path / "parts/app/pyproject.toml").own_sources
    assert source.entry.location.address == str(tmp_path / "parts/lib")


def test_the_file_of_an_extra_is_needed_only_with_that_extra(tmp_path):
    path = tmp_path / "setup.cfg"
    path.write_text("[options]\ninstall_requires = a; b\n[options.extras_require]\ndocs = file: absent.txt")
    assert specs(read(path)) == ["a", "b"]
    with pytest.raises(UsageError, match=r"absent\.txt"):
        read(path, ["docs"])


def test_a_project_whose_setup_py_lists_the_dependencies_says_so(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.black]")
    (tmp_path / "setup.cfg").write_text("[metadata]\nname = app")
    (tmp_path / "setup.py").write_text("setup(install_requires=['web'])")
    assert "--with-deps" in read(tmp_path / "pyproject.toml").problems[0]
    with pytest.raises(UsageError, match="--with-deps"):
        read(tmp_path / "setup.cfg")


def test_a_project_that_names_itself_means_its_extras():
    assert {"yaml", "socks"} <= {
        spec.name for spec in read(SAMPLES / "pyproject.toml", ["all"]).finish().specs(PI)
    }


def test_dynamic_dependencies_come_from_their_file_or_are_reported(tmp_path):
    project = tmp_path / "pyproject.toml"
    project.write_text('[project]\nname = "a"\ndynamic = ["dependencies"]\n')
    assert read(project).problems[0].startswith(f"{project}:3: The dependencies are dynamic")
    project.write_text(project.read_text() + '[tool.setuptools.dynamic]\ndependencies = {file = "base.in"}')
    (tmp_path / "base.in").write_text("web>2")
    assert specs(read(project)) == ["web>2"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("uv.lock", "[[package]\n", "not valid TOML"),
        ("uv.lock", "package = [1]", "each item of package must be a table"),
        ("pyproject.toml", '[project]\ndependencies = "web"', "dependencies must be a list"),
        ("pylock.toml", 'lock-version = "2.0"', "lock-version 2.0"),
        ("Pipfile", "[packages]\nweb = 1", "web must be a table"),
        ("Pipfile.lock", '{"default": {}', "not valid JSON"),
        ("Pipfile.lock", "", "is empty"),
        ("pdm.lock", "\n", "is empty"),
        ("pyproject.toml", "[project]\nname =\u00a0'a'", r"line 2.* at .name =\\xa0"),
        ("package.json", '{"version": "1"}', "none of the formats"),
        ("environment.yml", "name: app", "none of the formats"),
        ("setup.cfg", "install_requires = a", "setup.cfg is not valid"),
        ("setup.py", "setup()", "is code"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_whole(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        read(tmp_path / name)


def test_a_misspelt_extra_is_refused():
    with pytest.raises(UsageError, match="Did you mean config"):
        read(SAMPLES / "uv.lock", ["confg"])


def test_an_override_keeps_a_requirement_on_its_private_index(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "app"\ndependencies = ["ours"]\n[tool.uv]\noverride-dependencies = ["ours==1.0"]\n'
        'index = [{ name = "team", url = "https://team.example/simple", default = true }]'
    )
    manifest = read(tmp_path / "pyproject.toml")
    assert (specs(manifest), [each.name for each in manifest.refusals]) == ([], ["ours"])


@pytest.mark.parametrize(
    "files",
    [
        {"uv.toml": 'index = [{ url = "https://team.example/simple" }]'},
        {"app/uv.toml": 'pip.index-url = "https://team.example/simple"'},
        {"pyproject.toml": '[tool.uv]\nworkspace.members = ["app"]\nindex-url = "https://team.example"'},
    ],
)
def test_uvs_private_index_counts_in_a_workspaces_root_and_in_uv_toml(tmp_path, files):
    workspace = {"pyproject.toml": 'tool.uv.workspace.members = ["app"]'}
    write_files(tmp_path, workspace | {"app/pyproject.toml": pyproject("app", "1.0", "ours")} | files)
    assert [each.name for each in read(tmp_path / "app/pyproject.toml").refusals] == ["ours"]


def test_uvs_sources_apply_to_dependencies_in_a_file_of_their_own(tmp_path):
    text = """project = { name = "app", dynamic = ["dependencies"] }
tool.setuptools.dynamic.dependencies.file = "needs.txt"
tool.uv.sources.units.path = "units"
"""
    write_files(tmp_path, {"pyproject.toml": text, "needs.txt": "units\nsix"})
    manifest = read(tmp_path / "pyproject.toml")
    assert (specs(manifest), [each.entry.name for each in manifest.own_sources]) == (["six"], ["units"])
