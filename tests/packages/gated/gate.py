"""A backend that stops halfway through its output, until a test ends its `sleep`.

The test adds the in-tree-backend sample's backend.py, and the module to pack.
"""

import subprocess
from pathlib import Path

import backend


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    for number in range(400):
        print(f"numbered line {number}", flush=True)
        if number == 199:
            subprocess.run(["sleep", "599"], check=False)
    with Path("gated.py").open("a") as module:
        module.write("#" * int(Path("padding").read_text()))
    return backend.build_wheel(wheel_directory)


def prepare_metadata_for_build_wheel(metadata_directory, config_settings=None):
    folder = Path(metadata_directory, "gated-1.0.dist-info")
    folder.mkdir()
    (folder / "METADATA").write_text(Path("PKG-INFO").read_text())
    return folder.name
