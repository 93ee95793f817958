"""A recipe's patches and config_settings, in a real build."""

import difflib

import pytest

from tests.support.projects import project_files
from tests.support.wheels import make_wheel
from wheelfarm_common.model.recipes import Patch, Recipe
from wheelfarm_slave.building.patches import PatchError

MODULE = "in_tree_backend.py"


def patch(path, old, new):
    lines = difflib.unified_diff(old.splitlines(True), new.splitlines(True), f"a/{path}", f"b/{path}")
    return Patch("patches/fix.patch", "".join(lines))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_patches_apply_in_order_whatever_the_sources_line_endings(bench, newline):
    patches = (
        patch(MODULE, "A = 1\n\nB = 1\n", "A = 2\n\nB = 1\n"),
        patch(MODULE, "A = 2\n\nB = 1\n", "A = 3\n"),
    )
    order = bench.order(
        files={MODULE: "A = 1\n\nB = 1\n".replace("\n", newline)}, recipe=Recipe(patches=patches)
    )
    assert bench.build(order).files[MODULE].split() == [b"A", b"=", b"3"]


def test_a_patch_can_change_the_build_requirements(bench, tmp_path):
    bench.upstream.add(make_wheel(tmp_path, "patched-in"))
    before = project_files("in-tree-backend")["pyproject.toml"].decode()
    change = patch("pyproject.toml", before, before.replace("[]", '["patched-in"]'))
    trial = bench.build(bench.order(recipe=Recipe(patches=(change,)))).trial
    assert (len(trial.wheels), trial.inputs.pins) == (1, ("patched-in==1.0",))


@pytest.mark.parametrize("path", [MODULE, "missing.py"])
def test_a_patch_that_does_not_fit_is_named(bench, path):
    with pytest.raises(PatchError, match=r"fix.patch does not apply: (Hunk #1 FAILED|can't find file)"):
        bench.build(bench.order(recipe=Recipe(patches=(patch(path, "other = 1\n", "other = 2\n"),))))


def test_config_settings_reach_each_hook(bench):
    hooks = (
        "\n_build = build_wheel\n"
        "def get_requires_for_build_wheel(settings=None):\n    print('asked', settings)\n    return []\n"
        "def build_wheel(folder, settings=None, *more):\n"
        "    print('built', settings)\n    return _build(folder, settings, *more)\n"
    )
    order = bench.order(files={"backend.py": project_files("in-tree-backend")["backend.py"] + hooks.encode()})
    log = bench.build(order, Recipe(config_settings={"one": ("a=b",), "two": ("-Dx", "-Dy")})).log
    for hook in ("asked", "built"):
        assert f"{hook} {{'one': 'a=b', 'two': ['-Dx', '-Dy']}}" in log
