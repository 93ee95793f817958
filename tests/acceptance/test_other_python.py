"""A target whose Python is not Debian's. Here that is a copy of bookworm's 3.11, in another place."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.commands import wheelfarm, wheelfarm_json
from tests.support.projects import write_sdist
from tests.support.python_archive import write_python_archive
from tests.support.slots import NATIVE, shared_cache
from wheelfarm_common.model.errors import TargetError
from wheelfarm_common.model.targets import Tarball
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.target_roots import Roots

SETUP = """
from setuptools import Extension, setup
setup(
    name="sums", version="1.0", python_requires="<3.12",
    ext_modules=[Extension("sums", ["sums.c"], libraries=["z"])],
)
"""
MODULE = """
#include <Python.h>
#include <zlib.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sums"};
PyMODINIT_FUNC PyInit_sums(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "EMPTY", adler32(0, NULL, 0));
    return module;
}
"""


@pytest.fixture(scope="module")
def tarball(tmp_path_factory):
    with Cache(shared_cache()) as cache:
        path = tmp_path_factory.mktemp("python") / "cpython-3.11.2+1-install_only.tar.gz"
        return write_python_archive(Roots(NATIVE, cache).build(), path)


def configure(environment, tarball, architecture=NATIVE.architecture, more="", suite="trixie"):
    home = Path(environment["WHEELFARM_HOME"])
    home.mkdir(parents=True, exist_ok=True)
    (home / "wheelfarm.toml").write_text(
        f'[targets.other]\nsuite = "{suite}"\narchitecture = "{architecture}"\n'
        f'python_archive = "{tarball}"\n{more}'
    )


def check_a_wheel(upstream, environment, tarball, tmp_path, suite):
    upstream.pass_through("pip", "setuptools", "wheel", "packaging")
    upstream.add(write_sdist(tmp_path, "sums", "1.0", {"setup.py": SETUP, "sums.c": MODULE}))
    configure(environment, tarball, suite=suite)

    (result,) = wheelfarm_json(environment, "build", "sums", "--target", "other")
    assert result["wheels"] == [f"sums-1.0-cp311-cp311-linux_{os.uname().machine}.whl"]
    # Only Debian's own Python is sure to bring zlib.
    assert (result["runtime_packages"], result["warnings"]) == (["zlib1g"], [])

    code = "import sums, sys; print(sums.EMPTY, sys.version_info[:2], sys.base_prefix)"
    tried = wheelfarm(
        environment, "try", "sums", "--target", "other", "--", "python", "-c", code, cwd=tmp_path
    )
    assert tried.stdout.endswith("1 (3, 11) /opt/python\n")


def test_a_wheel_is_built_verified_and_tried_on_that_python(upstream, environment, tarball, tmp_path):
    check_a_wheel(upstream, environment, tarball, tmp_path, NATIVE.suite)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"architecture": "armv7l"}, "has a Python that is for 64-bit"),
        ({"more": 'python = "3.12.8"'}, "has no program bin/python3.12"),
        ({"tarball": __file__, "more": 'python = "3.12.8"'}, "is not a tarball"),
    ],
)
def test_doctor_finds_an_archive_that_does_not_fit(upstream, environment, tarball, fields, message):
    configure(environment, **{"tarball": tarball} | fields)
    findings = wheelfarm_json(environment, "doctor", status=1)
    assert [message in each["detail"] for each in findings if not each["ok"]] == [True]


def test_a_slave_blames_the_target_for_an_archive_of_another_python(tarball):
    target = replace(NATIVE, python="3.12.8", python_archive=Tarball(str(tarball)))
    with Cache(shared_cache()) as cache, pytest.raises(TargetError, match=r"has no python/bin/python3\.12"):
        Roots(target, cache, fetch_tarball=lambda _, path: path.symlink_to(tarball)).runtime()
