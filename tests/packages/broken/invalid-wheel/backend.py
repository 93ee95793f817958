import zipfile
from pathlib import Path

INFO = "broken-1.0.dist-info"


def prepare_metadata_for_build_wheel(folder, config_settings=None):
    Path(folder, INFO).mkdir()
    Path(folder, INFO, "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1.0\n")
    return INFO


def build_wheel(folder, config_settings=None, metadata_directory=None):
    name = "broken-1.0-py3-none-any.whl"
    with zipfile.ZipFile(Path(folder, name), "w") as wheel:
        wheel.write("plain.py")
    return name
