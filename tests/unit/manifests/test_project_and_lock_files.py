"""pyproject.toml and the three kinds of lock file."""

from pathlib import Path

import pytest

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.manifests.file_formats import read_files
from wheelfarm_master.manifests.manifest import Manifest

SAMPLES = Path(__file__).parents[2] / "support" / "fleet_files"
PI = BUILT_IN_TARGETS["bookworm-armv7l"]
NEWER_PI = BUILT_IN_TARGETS["trixie-aarch64"]
LOCKS = ["uv.lock", "pylock.toml", "poetry.lock", "old/poetry.lock"]


def read(path, extras=(), groups=()):
    manifest = Manifest([PI, NEWER_PI], frozenset(extras), frozenset(groups))
    read_files(manifest, [path])
    return manifest


def specs(manifest, target=PI):
    return sorted(str(spec) for spec in manifest.specs(target))


def line_of(path, origin):
    return path.read_text().splitlines()[int(origin.removeprefix(f"{path}:").partition(":")[0]) - 1 :]


@pytest.mark.parametrize("name", LOCKS)
def test_a_lock_file_gives_the_pins_of_each_target(name):
    manifest = read(SAMPLES / name)
    assert specs(manifest) == ["gpio==0.7", "maths==1.0", "socks==1.7", "web==3.0"]
    assert specs(manifest, NEWER_PI) == ["maths==2.0", "socks==1.7", "web==3.0"]


@pytest.mark.parametrize(("source", "is_index"), [("legacy", True), ("hg", False), ("plugin", False)])
def test_poetry_takes_from_upstream_only_what_came_from_an_index(tmp_path, source, is_index):
    lock = tmp_path / "poetry.lock"
    lock.write_text((SAMPLES / "poetry.lock").read_text().replace('type = "git"', f'type = "{source}"'))
    manifest = read(lock)
    assert ("private==1.0" in specs(manifest), not manifest.problems) == (is_index, is_index)


@pytest.mark.parametrize("name", LOCKS)
def test_a_locked_checkout_is_reported_with_its_line(name):
    [problem] = read(SAMPLES / name).problems
    assert "Can't build private: it is a VCS checkout" in problem
    assert line_of(SAMPLES / name, problem)[1] == 'name = "private"'


@pytest.mark.parametrize("name", [*LOCKS, "pyproject.toml", "old/pyproject.toml"])
@pytest.mark.parametrize(
    ("choice", "added"), [({"extras": ["config"]}, "yaml"), ({"groups": ["dev"]}, "tester")]
)
def test_extras_and_groups_are_taken_when_named(name, choice, added):
    def names(manifest):
        return {spec.name for spec in manifest.specs(PI)}

    assert names(read(SAMPLES / name, **choice)) - names(read(SAMPLES / name)) == {added}


@pytest.mark.parametrize("name", ["pyproject.toml", "old/pyproject.toml"])
def test_a_project_file_gives_ranges_and_keeps_private_names_off_the_index(name):
    manifest = read(SAMPLES / name)
    assert specs(manifest) == ["gpio", "maths<2,>=1.0", "web<4,>=3.0"]
    assert specs(manifest, NEWER_PI) == ["maths>=2", "web<4,>=3.0"]
    assert [want.extras for want in manifest.wants[PI.name] if want.name == "web"] == [{"proxy"}]
    [problem] = manifest.problems
    assert "Can't build private" in problem and "private" in line_of(SAMPLES / name, problem)[0]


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
    ("constraint", "specifier"),
    [
        ("^0.2.3", "<0.3,>=0.2.3"),
        ("^0.0", "<0.1,>=0.0"),
        ("~1.2.3", "<1.3,>=1.2.3"),
        ("~1", "<2,>=1"),
        ("1.2.*", "==1.2.*"),
        (">= 1.2 < 1.5", "<1.5,>=1.2"),
        ("^1 || ^2", "<3,>=2"),
        ("~=1.4", "~=1.4"),
    ],
)
def test_poetry_constraints_become_specifiers(tmp_path, constraint, specifier):
    (tmp_path / "pyproject.toml").write_text(f'[tool.poetry.dependencies]\na = "{constraint}"')
    assert specs(read(tmp_path / "pyproject.toml")) == [f"a{specifier}"]


def test_a_project_that_names_itself_means_its_extras():
    assert {"yaml", "socks"} <= {spec.name for spec in read(SAMPLES / "pyproject.toml", ["all"]).specs(PI)}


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
        ("Pipfile", "[packages]\nweb = '*'", "none of the formats"),
        ("Pipfile.lock", '{"default": {}}', "none of the formats"),
        ("setup.py", "setup()", "none of the formats"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_whole(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        read(tmp_path / name)


def test_a_misspelt_extra_is_refused():
    with pytest.raises(UsageError, match="Did you mean config"):
        read(SAMPLES / "uv.lock", ["confg"])
