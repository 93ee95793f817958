"""A slave records the libraries in a wheel, however they got there."""

import hashlib

import pytest

from tests.support.projects import project_files, write_sdist
from wheelfarm_common.model.inventory import Linkage
from wheelfarm_common.model.recipes import Patch, Recipe
from wheelfarm_slave.verify.inventory import compiled_crates

ANSWER = """
#include <yaml.h>
#include <zlib.h>
long answer(void) {
    yaml_parser_t parser;
    yaml_parser_initialize(&parser);
    yaml_parser_delete(&parser);
    return zlibVersion() ? 42 : 0;
}
void *scan = yaml_parser_scan;
"""
SETUP = """
import subprocess
from setuptools import Extension, setup
subprocess.run("mkdir -p own; cp /usr/lib/*/libyaml.a own", shell=True, check=True)
subprocess.run("cc -shared answer.c -l:libyaml.a -o probe.so -fPIC", shell=True, check=True)
setup(ext_modules=[Extension("broken", ["module.c", "answer.c"], extra_link_args={arguments!r})])
"""


@pytest.mark.parametrize(
    ("arguments", "bundle", "linkage", "knows_version"),
    [
        (["-lyaml", "-l:libyaml.a"], False, Linkage.DYNAMIC, True),
        (["-lyaml"], True, Linkage.BUNDLED, True),
        (["-l:libyaml.a", "-s", "-Wl,--exclude-libs,ALL"], False, Linkage.STATIC, True),
        (["own/libyaml.a"], False, Linkage.STATIC, False),
    ],
    ids=["dynamic", "bundled", "static and stripped", "own copy"],
)
def test_each_library_is_recorded_with_its_package(
    builder, tmp_path, arguments, bundle, linkage, knows_version
):
    files = {"answer.c": ANSWER, "setup.py": SETUP.format(arguments=[*arguments, "-lz"])}
    sdist = write_sdist(
        tmp_path / "sdist", "broken", "1.0", project_files("broken/base") | files
    ).read_bytes()
    recipe = Recipe(debian_packages=("libyaml-dev",), bundle_libraries=bundle)
    inventory = builder("base", content=sdist, recipe=recipe).inventory

    found = {each.package: each for each in inventory.libraries if each.package != "libc6"}
    assert {package: each.linkage for package, each in found.items()} == {
        "libyaml-0-2": linkage,
        "zlib1g": Linkage.DYNAMIC,
    }
    yaml = found["libyaml-0-2"]
    assert yaml.version == (inventory.debian_packages["libyaml-0-2"] if knows_version else None)
    assert (yaml.source, found["zlib1g"].source) == ("libyaml", "zlib")


def test_the_unpatched_source_and_an_opened_library_of_pythons_are_recorded(builder, tmp_path):
    files = project_files("broken/base") | {
        "setup.py": "import setuptools\nsetuptools.setup(py_modules=['plain'])"
    }
    sdist = write_sdist(tmp_path / "sdist", "broken", "1.0", files).read_bytes()
    text = "--- a/plain.py\n+++ b/plain.py\n@@ -1 +1,3 @@\n ANSWER = 42\n"
    text += "+import ctypes\n+ctypes.CDLL('libbz2.so.1.0')\n"
    inventory = builder("base", content=sdist, recipe=Recipe(patches=(Patch("more.patch", text),))).inventory
    assert inventory.source_sha256 == hashlib.sha256(sdist).hexdigest()
    assert inventory.patches == {"more.patch": hashlib.sha256(text.encode()).hexdigest()}
    opened = [(each.package, each.source) for each in inventory.libraries if each.linkage is Linkage.OPENED]
    assert opened == [("libbz2-1.0", "bzip2")]


def test_crates_are_those_that_cargo_compiled_from_outside_the_project():
    log = "2026-01-02T03:04:05,678      Compiling libc v0.2.1\n   Compiling own v1.0.0 (/build/own)\n"
    assert compiled_crates(log) == ("libc@0.2.1",)
