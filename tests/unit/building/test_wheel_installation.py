"""Installing a wheel into a layer: what pip takes is taken, and nothing leaves the layer."""

import os
import zipfile

import pytest

from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.building.errors import CorruptArchiveError
from wheelfarm_slave.building.installation import install_wheel

INFO = "Old.Tool-1.0.dist-info"


def install(tmp_path, files):
    """A wheel as old tools made them: no RECORD, and a folder that is not named like the file."""
    wheel = tmp_path / "old_tool-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        base = {f"{INFO}/METADATA": "Name: Old.Tool\n", f"{INFO}/WHEEL": "Wheel-Version: 1.0\n"}
        for name, text in (base | files).items():
            archive.writestr(name, text)
    install_wheel(wheel, tmp_path / "layer", "/env", BUILT_IN_TARGETS["trixie-armv7l"])
    return tmp_path / "layer/env"


def test_a_sloppy_wheel_is_installed_with_its_scripts(tmp_path):
    script = "Old.Tool-1.0.data/scripts/tool"
    entry_points = "[console_scripts]\ntool = tool:main\nother = tool:main\n"
    home = install(tmp_path, {"tool.py": "", script: "#!python\n1", f"{INFO}/entry_points.txt": entry_points})
    assert (home / "lib/python3.13/site-packages/tool.py").is_file()
    for name in ("tool", "other"):
        assert (home / "bin" / name).read_text().startswith("#!/env/bin/python\n")
        assert os.access(home / "bin" / name, os.X_OK)


@pytest.mark.filterwarnings("error")
def test_byte_code_is_left_out_in_silence(tmp_path):
    home = install(tmp_path, {"tool/__init__.py": "", "tool/__pycache__/__init__.cpython-313.pyc": ""})
    assert [path.name for path in home.rglob("*.py*")] == ["__init__.py"]


@pytest.mark.parametrize(
    "files",
    [
        {"../../../../../escaped": ""},
        {"Old.Tool-1.0.data/data/../../escaped": ""},
        {f"{INFO}/entry_points.txt": "[console_scripts]\n../../../escaped = a:b\n"},
        {f"{INFO}/entry_points.txt": "[console_scripts]\ntool = ?\n"},
        {"Old.Tool-1.0.database/file": ""},
        {"Old.Tool-1.0.data/nowhere/file": ""},
    ],
    ids=str,
)
def test_a_member_without_a_place_in_the_layer_is_refused(tmp_path, files):
    with pytest.raises(CorruptArchiveError):
        install(tmp_path, files)
    assert not list(tmp_path.rglob("escaped"))
