"""Recipe keys that a file spells more freely than an order does."""

import pytest

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.recipes import Patch
from wheelfarm_master.config.recipe_files import operator_recipe
from wheelfarm_master.config.settings import Settings

PATCH = "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+é\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "recipes").mkdir()

    def read(text, patch=None):
        (tmp_path / "recipes/gadget.toml").write_text(text)
        (tmp_path / "recipes/fix.patch").write_bytes(patch or PATCH.encode())
        return operator_recipe(Settings(tmp_path), "gadget", "1.0", "bookworm-armv7l")

    return read


@pytest.mark.parametrize(
    "saved", [PATCH.encode("utf-16"), PATCH.replace("\n", "\r\n").encode("utf-8-sig"), PATCH[:-1].encode()]
)
def test_a_patch_is_the_same_however_it_was_saved(read, saved):
    assert read('patches = ["fix.patch"]', saved).recipe.patches == (Patch("fix.patch", PATCH),)


def test_editing_a_patch_changes_the_recipe(read):
    text = 'patches = ["fix.patch"]'
    assert read(text).digest != read(text, PATCH.replace("é", "b").encode()).digest


def test_config_settings_may_be_written_as_the_backends_manual_does(read):
    text = '[config_settings]\ncmake.define.FAST = true\n"build.jobs" = 2\nsetup-args = ["-Da", "-Db"]'
    settings = read(text).recipe.config_settings
    assert settings == {"cmake.define.FAST": ("true",), "build.jobs": ("2",), "setup-args": ("-Da", "-Db")}


def test_a_check_may_be_indented(read):
    assert read('check = """\n    if 1:\n        pass\n    """').recipe.check == "if 1:\n    pass"


@pytest.mark.parametrize(
    ("text", "patch", "message"),
    [
        ('patches = "fix.patch"', None, "expected a list of files"),
        ('patches = ["lost.patch"]', None, "Can't read .*lost.patch"),
        ('patches = ["fix.patch"]', b"<html>", "fix.patch is not a patch"),
        ('patches = ["fix.patch"]', PATCH.encode() * 20000, "more than 512 KiB"),
        ('config_settings = ["a=b"]', None, "config_settings: expected a table"),
        ('config_settings = {"a=b" = "c"}', None, "can't be a key"),
        ('runtime_packages = ["lib a"]', None, "not the name of a Debian package"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_value_is_named(read, text, patch, message):
    with pytest.raises(UsageError, match=message):
        read(text, patch)
