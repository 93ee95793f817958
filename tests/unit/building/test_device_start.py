from pathlib import PurePath

import pytest

from wheelfarm_slave.building.inside import device_start
from wheelfarm_slave.building.inside.device_start import entry_modules


@pytest.mark.parametrize(
    ("files", "modules"),
    [
        ("a/__init__.py a/b/__init__.py a/c.py a-1.dist-info/RECORD ../../bin/a.py", ["a"]),
        ("google/protobuf/__init__.py google/protobuf/any.py", ["google.protobuf"]),
        ("_a.cpython-311-arm-linux-gnueabihf.so a.libs/libz.so liba.so b.abi3.so", ["_a", "b"]),
        ("a.py tests/__init__.py docs/conf.py setup.py __main__.py", ["a"]),
        ("scripts/__init__.py", ["scripts"]),
        ("a-stubs/__init__.pyi", []),
    ],
)
def test_a_projects_outermost_modules_are_imported(files, modules):
    assert entry_modules(map(PurePath, files.split())) == modules


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("raise SystemExit('no \\x1b[2Jpins')", "no [2Jpins"),
        ("import os; os.kill(os.getpid(), 9)", "It was ended by a signal: Killed."),
        ("import time; time.sleep(600)", "still running"),
    ],
)
def test_a_failed_import_is_explained_as_plain_text(tmp_path, monkeypatch, capsys, code, said):
    (tmp_path / "sample.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    if "sleep" in code:
        monkeypatch.setattr(device_start, "_IMPORT_SECONDS", 0.1)
    assert not device_start.can_import("sample")
    assert said in capsys.readouterr().err
