"""The default folders, by the XDG base directory specification."""

import os
from pathlib import Path


def _xdg(variable: str, fallback: str) -> Path:
    folder = Path(os.environ.get(variable, ""))
    return (folder if folder.is_absolute() else Path.home() / fallback) / "wheelfarm"


def default_home() -> Path:
    return _xdg("XDG_DATA_HOME", ".local/share")


def default_cache() -> Path:
    return _xdg("XDG_CACHE_HOME", ".cache")


def user_path(typed: str | Path) -> Path:
    """A path with its ~ expanded. As in a shell, an unknown ~user stays as it is."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111
