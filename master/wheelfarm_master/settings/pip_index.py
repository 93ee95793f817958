"""The default upstream: the index that pip uses on this machine."""

import configparser
import contextlib
import os
import sys
from pathlib import Path


def _configuration_files() -> list[Path]:
    """pip's files, from the weakest to the strongest."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    files = [*(Path(folder, "pip/pip.conf") for folder in shared), Path("/etc/pip.conf")]
    if not (chosen and Path(chosen).exists()):
        personal = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        files += [Path.home() / ".pip/pip.conf", personal / "pip/pip.conf"]
    files.append(Path(sys.prefix, "pip.conf"))
    return [*files, Path(chosen)] if chosen else files


def configured_index() -> str:
    if url := os.environ.get("PIP_INDEX_URL"):
        return url
    parser = configparser.RawConfigParser()
    parser.optionxform = lambda option: option.lower().replace("_", "-")  # type: ignore[method-assign, assignment]
    for file in _configuration_files():
        with contextlib.suppress(configparser.Error, UnicodeError):
            parser.read(file, encoding="utf-8")
    for section in ("install", "global"):
        if url := parser.get(section, "index-url", fallback=""):
            return url
    return _public_index()


def _public_index() -> str:
    # Imported here, because it takes longer to load than most commands take to run.
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT
