"""Scripts that run inside a root use nothing that the oldest target's Python lacks. ruff checks syntax."""

import subprocess
import sys
from pathlib import Path

from wheelfarm_common.model.targets import OLDEST_PYTHON_MINOR

SLAVE = Path(__file__).parents[3] / "slave"
SCRIPTS = [*SLAVE.rglob("inside/*.py"), *SLAVE.rglob("probe.py")]


def too_new(*files):
    options = [f"--target=3.{OLDEST_PYTHON_MINOR}-", "--violations", "--processes=1", "--no-config-file"]
    vermin = Path(sys.executable).with_name("vermin")
    result = subprocess.run([vermin, *options, *files], capture_output=True, text=True)
    return result.stdout if result.returncode else ""


def test_the_scripts_call_nothing_newer(tmp_path):
    (tmp_path / "newer.py").write_text("import sys\nprint(sys.orig_argv)\n")
    assert "sys.orig_argv" in too_new(tmp_path / "newer.py")
    assert SCRIPTS and too_new(*SCRIPTS) == ""


def test_no_python_in_a_root_is_started_with_an_option_of_3_11():
    # The service starts only the slave's own Python.
    starters = [path for path in SLAVE.rglob("*.py") if path.parent.name != "service"]
    assert [path for path in starters if '"-P"' in path.read_text()] == []
