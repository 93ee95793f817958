"""A target from a container image that is made as python:3-slim is, and comes from a registry."""

import re
from pathlib import Path

import pytest

from tests.support.commands import wheelfarm, wheelfarm_json
from tests.support.images import official_layers, registry, write_image
from tests.support.projects import write_sdist
from tests.support.python_archive import python_files
from tests.support.slots import shared_cache
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.target_roots import Roots

pytestmark = pytest.mark.emulated

# The image's headers say 3.11.9, and the Python that stands in for it on a PC is 3.11.2.
SETUP = """
from setuptools import Extension, setup
setup(
    name="sums", version="1.0", python_requires=">=3.11.9",
    ext_modules=[Extension("sums", ["sums.c"], libraries=["z", "yaml"])],
)
"""
MODULE = """
#include <Python.h>
#include <yaml.h>
#include <zlib.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sums"};
PyMODINIT_FUNC PyInit_sums(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "EMPTY", adler32(0, NULL, 0));
    PyModule_AddIntConstant(module, "MICRO", PY_MICRO_VERSION);
    PyModule_AddStringConstant(module, "YAML", yaml_get_version_string());
    return module;
}
"""


def test_a_wheel_is_built_on_the_image_with_native_tools_and_works_in_it(upstream, environment, tmp_path):
    with Cache(shared_cache()) as cache:
        roots = Roots(BUILT_IN_TARGETS["bookworm-armv7l"], cache)
        python = python_files(roots.build(), "/usr/local")
        header = "include/python3.11/patchlevel.h"
        python[header] = re.sub(rb'(PY_MICRO_VERSION +|"3\.11\.)2', rb"\g<1>9", python[header])
        write_image(tmp_path / "image", {"armv7l": official_layers(roots.runtime(), python)})
    upstream.pass_through("pip", "setuptools", "wheel", "packaging")
    upstream.add(write_sdist(tmp_path, "sums", "1.0", {"setup.py": SETUP, "sums.c": MODULE}))
    home = Path(environment["WHEELFARM_HOME"])
    (home / "recipes").mkdir(parents=True)
    (home / "recipes/sums.toml").write_text('debian_packages = ["libyaml-dev"]')
    with registry(tmp_path / "image") as address:
        (home / "wheelfarm.toml").write_text(f'[targets.slim]\nimage = "docker://{address}/python:3.11-slim"')
        (result,) = wheelfarm_json(environment, "build", "sums", "--target", "slim")

    assert result["wheels"] == ["sums-1.0-cp311-cp311-linux_armv7l.whl"]
    assert (result["runtime_packages"], result["warnings"]) == (["libyaml-0-2"], []), "the image has zlib"
    log = wheelfarm(environment, "log", "sums", "--target", "slim").stdout
    assert re.search("run natively: pip and the shell, the compilers.*Python", log)
    assert not re.search("  emulated: .*python|Try 2", log)

    code = "import os, sums, sys\n"
    code += "print(sums.EMPTY, sums.MICRO, sys.base_prefix, os.path.exists('/usr/bin/python3'))"
    (tmp_path / "project").mkdir()
    tried = wheelfarm(
        environment, "try", "sums", "--target", "slim", "--", "python", "-c", code, cwd=tmp_path / "project"
    )
    assert tried.stdout.endswith("1 9 /usr/local False\n")
