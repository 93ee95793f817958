"""Builds for ARMv7, and the native tools that speed them up. `make device-trial` has further targets."""

import io
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile

from tests.support.slots import shared_cache
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.native_tools import with_native_tools
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.runner import CommandResult, capture

pytestmark = pytest.mark.emulated

ARMV7 = BUILT_IN_TARGETS["bookworm-armv7l"]
MIXED_PROJECT = {
    "setup.py": "from setuptools import Extension, setup\n"
    "setup(name='c-extension', version='1.0', ext_modules=[Extension('c_extension', ['module.c', 'a.cpp'])])",
    "a.cpp": '#include <vector>\nextern "C" long answer() { return std::vector<long>(6, 7).size() * 7; }\n',
}


def extension(result):
    return next(content for name, content in result.files.items() if name.endswith(".so"))


def sections(binary):
    """All but the compiler's Debian revision, and what follows from that."""
    varying = (".comment", ".note.gnu.build-id")
    found = ELFFile(io.BytesIO(binary)).iter_sections()
    return {section.name: section.data() for section in found if section.name not in varying}


def check_an_extension(bench, target):
    result = bench.build(bench.order("c-extension", target=target))
    assert "run natively: pip and the shell, the compilers, the gcc driver, pkg-config, Python" in result.log
    segments = ELFFile(io.BytesIO(extension(result))).iter_segments("PT_LOAD")
    assert all(segment["p_align"] >= 16384 for segment in segments)
    assert result.trial.wheels[0].name == f"c_extension-1.0-{target.abi}-{target.abi}-{target.platform}.whl"
    (bench.folder / "c_extension.so").write_bytes(extension(result))
    with Cache(shared_cache()) as cache:
        ending, output = capture(
            Roots(target, cache).runtime(),
            ["python", "-c", "import c_extension, os; print(c_extension.ANSWER, os.uname().machine)"],
            mounts=[Mount(bench.folder, "/mnt")],
            directory="/mnt",
        )
    assert (ending, output) == (CommandResult(0), f"42 {target.architecture}\n")


def test_an_extension_is_built_for_the_target_and_imports_there(bench):
    check_an_extension(bench, ARMV7)


def test_native_tools_give_the_same_binary_as_emulated_ones(bench):
    order = bench.order("c-extension", MIXED_PROJECT, target=ARMV7)
    native, emulated = (
        bench.build(order),
        bench.build(order, Recipe(environment={"WHEELFARM_NATIVE_TOOLS": "0"})),
    )
    assert "run natively: pip and the shell, the compilers, the gcc driver, pkg-config, Python" in native.log
    assert "run natively" not in emulated.log
    assert sections(extension(native)) == sections(extension(emulated))


def test_the_native_shell_and_make_name_the_target():
    with Cache(shared_cache()) as cache:
        roots = Roots(ARMV7, cache)
        toolbox = with_native_tools(roots, roots.build())
        script = "for shell in $CONFIG_SHELL bash; do $shell -c 'echo $HOSTTYPE $(uname -m)'; done"
        script += "; echo 'all: ; @echo $(MAKE_HOST)' | make -f -"
        _, output = capture(toolbox.root, ["sh", "-c", script], environment=toolbox.variables)
    assert output.splitlines() == ["arm armv7l", "arm armv7l", "arm-unknown-linux-gnueabihf"]


def test_compilers_of_another_version_stay_emulated():
    with Cache(shared_cache()) as cache:
        roots = Roots(ARMV7, cache)
        root = replace(roots.build(), packages={**roots.build().packages, "binutils": "2.39-1"})
        toolbox = with_native_tools(roots, root)
        assert "emulated: the compilers, since binutils" in toolbox.remark
        assembler = toolbox.root.locate("/usr/bin/as")
        assert assembler == root.locate("/usr/bin/as")


def test_a_program_whose_makefile_ignores_the_linkers_variable_is_aligned_for_large_pages(bench):
    code = (
        "import subprocess\n"
        "subprocess.run('cc -x c - -o tool && readelf -lW tool', shell=True, input=b'int main(){}')"
    )
    log = bench.build(bench.order(code=code, target=ARMV7)).log
    assert {line.split()[-1] for line in log.splitlines() if " LOAD " in line} == {"0x4000"}
