"""Own sources whose metadata is computed, with the real sandbox, pip and build backends."""

import zipfile

from tests.support.commands import wheelfarm, wheelfarm_json
from tests.support.repositories import commit, git, write_files

BUILD_SYSTEM = (
    '[build-system]\nrequires = ["setuptools", "setuptools-scm"]\nbuild-backend = "setuptools.build_meta"\n'
)


def test_the_version_comes_from_a_tag_and_no_code_runs_outside_the_sandbox(upstream, environment, tmp_path):
    upstream.pass_through(
        "pip", "setuptools", "setuptools-scm", "vcs-versioning", "packaging", "typing-extensions"
    )
    commit(tmp_path / "lib", {"pyproject.toml": '[project]\nname = "lib"\nversion = "2.0"', "lib.py": ""})
    setup = f"""
import contextlib, setuptools
with contextlib.suppress(OSError):
    open({str(tmp_path / "escaped")!r}, "w")
setuptools.setup(
    name=open("../NAME").read(), use_scm_version={{"root": ".."}},
    packages=["driver"], include_package_data=True,
    install_requires=["lib @ git+file://{tmp_path}/lib",
        "other @ https://me:se/cret@code.example/o.zip ; os_name == 'nt'"],
)"""
    files = {
        "setup.py": setup,
        "pyproject.toml": BUILD_SYSTEM,
        "driver/__init__.py": "",
        "driver/table.dat": "",
    }
    top = tmp_path / "all"
    commit(top, {"NAME": "driver"} | {f"python/{name}": text for name, text in files.items()}, "v1.4")

    arguments = [
        "build",
        f"git+file://{top}@v1.4#subdirectory=python",
        "--with-deps",
        "--out",
        tmp_path / "out",
    ]
    results = wheelfarm_json(environment, *arguments)
    assert [(each["name"], each["version"], each["state"]) for each in results] == [
        ("driver", "1.4", "built"),
        ("lib", "2.0", "built"),
    ]
    with zipfile.ZipFile(tmp_path / "out/driver-1.4-py3-none-any.whl") as wheel:
        assert "driver/table.dat" in wheel.namelist()
        metadata = wheel.read("driver-1.4.dist-info/METADATA").decode()
    assert "Requires-Dist: lib\n" in metadata and "https://code.example/o.zip" in metadata
    assert not (tmp_path / "escaped").exists() and not git(top, "status", "--porcelain", "--ignored")


def test_a_backend_is_asked_once_and_its_failure_is_explained(upstream, environment, building_farm, tmp_path):
    upstream.pass_through("pip", "setuptools")
    folder = write_files(
        tmp_path / "driver", {"setup.py": "import setuptools\nsetuptools.setup(name='a', version='3')"}
    )
    assert "Asking the build backend" in wheelfarm(environment, "add", folder).stderr
    again = wheelfarm(environment, "add", folder)
    assert "Asking" not in again.stderr and "a 3" in again.stdout
    write_files(folder, {"setup.py": "raise LookupError('setuptools-scm was unable to detect version')"})
    failed = wheelfarm(environment, "add", folder, status=1)
    assert "Its backend can't say its name and version" in failed.stderr and "Name a clone" in failed.stderr
