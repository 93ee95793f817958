"""What repairs know beforehand, loaded from the TOML files beside this module."""

import functools
import tomllib
from dataclasses import dataclass
from importlib import resources
from typing import Any

from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import from_json


@dataclass(frozen=True)
class Knowledge:
    remedies: dict[str, tuple[Recipe, ...]]
    """For a diagnosis rule, the changes to try in turn."""
    switches: dict[str, str]
    oldest_tools: tuple[str, ...]
    projects_by_import: dict[str, str]
    customary_packages: dict[str, tuple[str, ...]]
    tools_from_debian: dict[str, str]
    ordinary_words: tuple[str, ...]


@functools.cache
def knowledge() -> Knowledge:
    tables: dict[str, Any] = {}
    for name in ("remedies", "imports", "debian"):
        tables |= tomllib.loads((resources.files(__package__) / f"{name}.toml").read_text(encoding="utf-8"))
    return from_json(Knowledge, tables | {"ordinary_words": tables["ordinary_words"].split()})
