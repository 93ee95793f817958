"""Which compiler's code an AArch64 build gets. `make device-trial` has the real compilers."""

import subprocess

import pytest

from wheelfarm_slave.roots.host_binaries import write_file, write_script

# It copies its input, which is assembly already, and adds its own name.
COMPILER = '#!/bin/sh\n{{ cat "$1"; echo {name}; }} > "$3"\n'
FUNCTION = "\t.type\tf, %function\n"
PROTECTED = "\tadrp\tx0, :got:__stack_chk_guard\n"
ALLOCA = "\tmov\tsp, x29\n"


@pytest.mark.parametrize("to_pipe", [False, True])
@pytest.mark.parametrize(
    ("code", "compiler"),
    [
        (FUNCTION + PROTECTED + ALLOCA, "emulated"),
        (FUNCTION + PROTECTED, "native"),
        (FUNCTION + PROTECTED + FUNCTION + ALLOCA, "native"),
    ],
    ids=["protected with alloca", "protected", "each in another function"],
)
def test_only_a_protected_function_with_alloca_is_compiled_again(tmp_path, code, compiler, to_pipe):
    compilers = {name: str(tmp_path / name) for name in ("native", "emulated")}
    for name in compilers:
        write_file(tmp_path, f"/{name}", COMPILER.format(name=name))
    write_script(tmp_path, "/cc1", "guard_stack.sh", **compilers)
    (tmp_path / "a.c").write_text(code)
    command = ["bash", "cc1", "a.c", "-o", "-" if to_pipe else "a.s"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert (printed if to_pipe else (tmp_path / "a.s").read_text()) == f"{code}{compiler}\n"
