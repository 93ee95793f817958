"""Native tools describe the target to a build, or make way for the target's own."""

import re
import shutil
from dataclasses import replace

import pytest

from tests.support.apt_archive import AptArchive
from tests.support.projects import project_files, write_sdist
from tests.support.python_archive import write_python_archive
from tests.support.shared_roots import AUTOCONF, RUST
from tests.support.slots import NATIVE
from tests.support.wheels import make_wheel
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.targets import BUILT_IN_TARGETS, Tarball
from wheelfarm_common.protocol.tasks import BuildTask
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.pipeline import run_task
from wheelfarm_slave.roots.native_tools import with_native_tools
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.runner import capture

pytestmark = pytest.mark.emulated

ARMV7 = BUILT_IN_TARGETS["bookworm-armv7l"]
BUILD_TOOLS = (
    *("cmake", "cython", "maturin", "meson", "meson-python", "ninja", "packaging", "patchelf", "pathspec"),
    *("pyproject-metadata", "scikit-build-core"),
)


def emulated_programs(log):
    return "".join(re.findall(r"wheelfarm:   emulated: (.*)", log))


@pytest.mark.parametrize(
    ("project", "packages", "tool"),
    [
        ("with-setuptools", (), "cython"),
        ("with-autotools", AUTOCONF, "m4, autotools"),
        ("with-cmake", (), "cmake"),
        ("with-meson", (), "ninja"),
        ("with-cargo", RUST, "Rust"),
    ],
)
def test_a_project_bakes_in_the_targets_pointer_size_and_machine(bench, project, packages, tool):
    bench.upstream.pass_through(*BUILD_TOOLS)
    files = project_files(f"machine-facts/{project}")
    order = bench.order_of(write_sdist(bench.new_folder(), project, "1.0", files), target=ARMV7)
    # Optimising would take most of the time.
    result = bench.build(order, Recipe(debian_packages=packages, environment={"CFLAGS": "-O0"}))
    baked = {facts for content in result.files.values() for facts in re.findall(rb"<\d \w+>", content)}
    assert baked == {b"<4 armv7l>"}
    assert result.trial.wheels[0].name.endswith("-linux_armv7l.whl") or project == "with-autotools"
    assert re.search(f"run natively: .*{tool}", result.log)
    assert not re.search("python|perl|cmake|ninja|rustc|cargo|cc1", emulated_programs(result.log))


def test_a_script_that_runs_cargo_itself_gets_its_macros_and_finds_the_output(bench):
    code = """
import subprocess
script = "cd crate; cargo build --manifest-path Cargo.toml --target-dir /tmp/made; /tmp/made/debug/with-cargo"
subprocess.call(["sh", "-ec", script])
"""
    files = {f"crate/{name}": text for name, text in project_files("machine-facts/with-cargo").items()}
    log = bench.build(bench.order(files=files, code=code, target=ARMV7), Recipe(debian_packages=RUST)).log
    assert re.search("run natively: .*Rust", log)
    assert "<4 armv7l>" in log


def test_the_linker_searches_library_path(bench):
    code = """
import subprocess
script = "echo 'int a;' > a.c; mkdir -p off; gcc -shared a.c -o off/libaside.so; gcc -shared a.c -laside"
print("status:", subprocess.call(["sh", "-ec", f"export LIBRARY_PATH=$PWD/off; {script}"], cwd="/tmp"))
"""
    log = bench.build(bench.order(code=code, target=ARMV7)).log
    assert re.search("run natively: .*the gcc driver", log)
    assert "status: 0" in log


def test_the_posing_python_answers_as_the_target(bench):
    code = """
import importlib.machinery, os, platform, struct, subprocess, sys, sysconfig
ask = "import os, sys; print(os.uname().machine, sys.maxsize, end='')"
print("answers:", platform.machine(), sys.maxsize, struct.calcsize("cPq"), struct.Struct("l").size,
      struct.calcsize("<q"), sysconfig.get_platform(), importlib.machinery.EXTENSION_SUFFIXES[0],
      open(sys.executable, "rb").read(19)[-1], "native" in os.readlink("/proc/self/exe"),
      *(subprocess.check_output([sys.executable, flag, "-c", ask], env={}, text=True)
        for flag in ("-I", "-IS")))
"""
    log = bench.build(bench.order(code=code, target=ARMV7)).log
    assert (
        "answers: armv7l 2147483647 16 4 8 linux-armv7l .cpython-311-arm-linux-gnueabihf.so 40 True "
        "armv7l 2147483647 armv7l 2147483647"
    ) in log


@pytest.mark.slow
def test_debians_python_poses_as_another_build_of_its_minor_version(roots, tmp_path):
    archive = write_python_archive(Roots(ARMV7, roots.cache).build(), tmp_path / "python.tar.gz")
    target = replace(ARMV7, python_archive=Tarball(str(archive), "bookworm's own files"))
    other = Roots(target, roots.cache, fetch_tarball=lambda _, path: shutil.copyfile(archive, path))
    toolbox = with_native_tools(other, other.build(), without=("the compilers", "the gcc driver"))
    code = "import os, sys; print(sys.base_prefix, sys.maxsize, 'native' in os.readlink('/proc/self/exe'))"
    assert capture(toolbox.root, ["python", "-c", code])[1] == "/opt/python 2147483647 True\n"


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import ctypes; size = ctypes.sizeof(ctypes.c_void_p)", "it uses ctypes.sizeof"),
        ("import array; size = array.array('l').itemsize", "it makes an array of C longs"),
        ("size = tuple.__itemsize__", "it uses __itemsize__"),
    ],
)
def test_a_backend_that_asks_what_cannot_be_posed_starts_again_emulated(bench, code, reason):
    result = bench.build(
        bench.order(code=f"{code}; import sys; print('size:', size, sys.executable)", target=ARMV7)
    )
    assert f"starting again with the backend's Python emulated, since {reason}" in result.log
    assert re.findall(r"size: (\d.*)", result.log) == ["4 /opt/environment/bin/python"]
    assert result.trial.wheels


@pytest.mark.parametrize(("first", "restarts"), [("pass", 0), ("print('once')", 2)])
def test_a_script_is_started_again_alone_only_if_it_has_done_nothing_yet(bench, first, restarts):
    script = f"{first}; import ctypes; print('size:', ctypes.sizeof(ctypes.c_long))"
    # What the process wrote before it became Python is not written again.
    command = ["sh", "-c", 'echo >/dev/null; exec python -c "$0"', script]
    code = f"import subprocess; subprocess.run({command!r}, check=True)"
    log = bench.build(bench.order(code=code, target=ARMV7)).log
    assert (re.findall(r"size: (\d)", log), log.count("starting again")) == (["4"], restarts)


def test_cmake_is_emulated_for_a_project_that_asks_it_about_the_processor(bench):
    bench.upstream.pass_through("cmake")
    query = 'cmake_host_system_information(RESULT name QUERY OS_PLATFORM)\nmessage("machine: ${name}")\n'
    code = "import subprocess; subprocess.run(['cmake', '-P', 'query.cmake'], check=True)"
    order = bench.order(files={"query.cmake": query}, code=code, requires=["cmake"], target=ARMV7)
    assert re.findall(r"machine: (\w+)", bench.build(order).log) == ["armv7l"]


def test_a_build_that_fails_with_native_tools_is_tried_without_and_remembers(bench):
    code = "assert open('/bin/sed', 'rb').read(19)[-1] == 40"
    report = run_task(BuildTask(bench.order(code=code, target=ARMV7)), bench.slot())
    assert (len(report.wheels), report.learned.options.native_tools) == (1, False)


def test_numpys_headers_and_a_library_are_found_without_emulation(bench):
    files = {"numpy/__init__.py": "raise SystemExit('loaded')", "numpy/_core/include/numpy/a.h": ""}
    bench.upstream.add(make_wheel(bench.new_folder(), "numpy", "2.9.1", files=files))
    code = "import ctypes.util, numpy\n"
    code += "print(numpy.__version__, numpy.get_include(), ctypes.util.find_library('m'))"
    log = bench.build(bench.order(code=code, requires=["numpy"], target=ARMV7)).log
    assert "2.9.1 /opt/environment/lib/python3.11/site-packages/numpy/_core/include libm.so.6" in log
    assert "starting again" not in log


@pytest.mark.parametrize("has_this_machine", [True, False])
def test_an_own_mirror_supplies_the_native_tools_if_it_can(tmp_path, roots, has_this_machine):
    architecture = NATIVE.machine.debian if has_this_machine else "armhf"
    with AptArchive(tmp_path / "archive", "bookworm", architecture) as archive:
        archive.add("python3.11", "3.11.2-6", {})
        archive.publish()
        twin = Roots(replace(ARMV7, mirror=archive.url, keyring=archive.keyring), roots.cache).twin
    assert twin.target.architecture == NATIVE.architecture
    assert twin.target.mirror == (archive.url if has_this_machine else None)


def test_a_meson_build_reuses_what_an_earlier_try_compiled(bench):
    bench.upstream.pass_through(*BUILD_TOOLS)
    files = project_files("machine-facts/with-meson") | {"a.c": "int a;"}
    files["meson.build"] += b"static_library('a', 'a.c', c_args: '-g')"
    order = bench.order_of(write_sdist(bench.new_folder(), "with-meson", "1.0", files))
    slot = bench.slot()
    with Attempt(order, slot) as attempt:
        for log in ("first", "second"):
            assert attempt.try_build(Recipe(environment={"CCACHE_LOGFILE": f"/compiled/{log}"})).wheels
    second = (slot.workspace / "compiled/second").read_text()
    results = re.findall(r"Command line: [^\n]*\.\./a\.c.*?Result: local_storage_(hit|miss)", second, re.S)
    assert results == ["hit"]
