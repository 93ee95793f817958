"""`wheelfarm shell`, after real builds."""

import os
import pty
import subprocess

from tests.support.commands import PROGRAMS, wait_for, wheelfarm, wheelfarm_json
from tests.support.projects import project_files, write_sdist
from tests.support.wheels import make_wheel

SETUP = """
import setuptools, tool
raise SystemExit("not today")
setuptools.setup(py_modules=["plain"])
"""
PYPROJECT = '[build-system]\nrequires = ["setuptools", "tool"]\n'
SESSION = """
pwd; echo $FLAVOUR; python -c 'import tool; print(tool.__version__)'
pip-wheel 2>&1 | grep -m1 -o 'not today'
sed -i /SystemExit/d setup.py && pip-wheel >/dev/null 2>&1
ls /wheels; exit 7
"""


def test_a_failed_build_is_entered_and_mended_and_the_farm_stays_as_it_was(upstream, environment, tmp_path):
    upstream.pass_through("pip", "setuptools")
    wheelfarm(environment, "import", "--private", make_wheel(tmp_path, "tool", "1.0"))
    files = project_files("broken/base") | {"setup.py": SETUP, "pyproject.toml": PYPROJECT}
    upstream.add(write_sdist(tmp_path / "sdist", "broken", "1.0", files))
    (recipe := tmp_path / "home/recipes/broken.toml").parent.mkdir(parents=True)
    recipe.write_text('environment = { FLAVOUR = "first" }')
    wheelfarm(environment, "add", "broken")
    assert "as far as running pip" in wheelfarm(environment, "shell", "broken", status=1).stderr
    wheelfarm(environment, "build", "broken", status=1)

    wheelfarm(environment, "import", "--private", make_wheel(tmp_path, "tool", "2.0"))
    recipe.write_text('environment = { FLAVOUR = "second" }')
    before = wheelfarm_json(environment, "show", "broken", status=1)
    said = wheelfarm(environment, "shell", "broken", "--", "sh", "-c", SESSION, status=7).stdout
    assert said.splitlines() == ["/build/source", "first", "1.0", "not today", "broken-1.0-py3-none-any.whl"]
    assert wheelfarm_json(environment, "show", "broken", status=1) == before

    keyboard, terminal = pty.openpty()
    os.set_blocking(keyboard, False)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with os.fdopen(keyboard, "r+b", buffering=0) as user:
        screen = bytearray()

        def type_after(shown, keys):
            wait_for(lambda: screen.extend(user.read() or b"") or shown in screen)
            screen.clear()
            user.write(keys)

        command = [PROGRAMS / "wheelfarm", "shell", "broken"]
        shell = subprocess.Popen(command, env=os.environ | environment, start_new_session=True, **streams)
        try:
            type_after(b"/build/source$ ", b"sh -c 'echo $((6 * 7)); exec sleep 600'\n")
            type_after(b"42\r", b"\x03")
            type_after(b"/build/source$ ", b"exit $(grep -c SystemExit setup.py)3\n")
            assert shell.wait(30) == 13
        finally:
            shell.kill()
            os.close(terminal)
