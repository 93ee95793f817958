"""A target from an image in the layout of python:3-slim. test_devices.py has a real one, for ARMv7."""

from pathlib import Path

from tests.support.commands import wheelfarm, wheelfarm_json
from tests.support.images import official_layers, registry, write_image
from tests.support.projects import write_sdist
from tests.support.python_archive import python_files
from tests.support.slots import NATIVE, shared_cache
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.target_roots import Roots

SETUP = """
from setuptools import Extension, setup
setup(name="sums", version="1.0", ext_modules=[Extension("sums", ["sums.c"], libraries=["z", "yaml"])])
"""
MODULE = """
#include <Python.h>
#include <yaml.h>
#include <zlib.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sums"};
PyMODINIT_FUNC PyInit_sums(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "EMPTY", adler32(0, NULL, 0));
    PyModule_AddStringConstant(module, "YAML", yaml_get_version_string());
    return module;
}
"""


def test_a_wheel_is_built_on_the_image_and_works_in_it(upstream, environment, tmp_path):
    with Cache(shared_cache()) as cache:
        roots = Roots(NATIVE, cache)
        python = python_files(roots.build(), "/usr/local")
        write_image(tmp_path / "image", {NATIVE.architecture: official_layers(roots.runtime(), python)})
    upstream.pass_through("pip", "setuptools", "wheel", "packaging")
    upstream.add(write_sdist(tmp_path, "sums", "1.0", {"setup.py": SETUP, "sums.c": MODULE}))
    home = Path(environment["WHEELFARM_HOME"])
    (home / "recipes").mkdir(parents=True)
    (home / "recipes/sums.toml").write_text('debian_packages = ["libyaml-dev"]')
    with registry(tmp_path / "image") as address:
        (home / "wheelfarm.toml").write_text(f'[targets.slim]\nimage = "docker://{address}/python:3.11-slim"')
        (result,) = wheelfarm_json(environment, "build", "sums", "--target", "slim")

    assert result["wheels"] == [f"sums-1.0-cp311-cp311-{NATIVE.platform}.whl"]
    assert (result["runtime_packages"], result["warnings"]) == (["libyaml-0-2"], []), "the image has zlib"

    code = "import os, sums, sys\n"
    code += "print(sums.EMPTY, sys.base_prefix, os.path.exists('/usr/bin/python3'))"
    (tmp_path / "project").mkdir()
    tried = wheelfarm(
        environment, "try", "sums", "--target", "slim", "--", "python", "-c", code, cwd=tmp_path / "project"
    )
    assert tried.stdout.endswith("1 /usr/local False\n")
