"""Operators' recipes: one TOML file for a project, in the home's recipes folder."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfarm_common.model.builds import MAX_MEMORY_MB
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import from_json
from wheelfarm_common.system.user_files import read_toml, refuse_unknown_keys, suggestion
from wheelfarm_master.config.settings import Settings

KEYS = ("versions", "targets", *(field.name for field in dataclasses.fields(Recipe)))
MAX_RECIPE_BYTES = 64 * 1024


@dataclasses.dataclass(frozen=True)
class Section:
    """A recipe, and the builds that it applies to."""

    recipe: Recipe
    versions: str = ""
    targets: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        SpecifierSet(self.versions)
        if (self.recipe.memory_mb or 0) > MAX_MEMORY_MB:
            raise ValueError("memory_mb is more than any machine has")

    def applies(self, version: str, target: str) -> bool:
        in_range = SpecifierSet(self.versions).contains(version, prereleases=True)
        return in_range and (not self.targets or target in self.targets)


def recipe_files(settings: Settings) -> list[Path]:
    return sorted((settings.home / "recipes").glob("[!.]*.toml"))


def read_sections(file: Path, settings: Settings) -> list[Section]:
    """The file's top-level keys, then each of its [[when]] tables."""
    table = read_toml(file)
    if file.stat().st_size > MAX_RECIPE_BYTES:
        raise UsageError(f"{file} is larger than 64 KiB", "Shorten it.")
    refuse_unknown_keys(table, [*KEYS, "when"], str(file))
    conditional = table.pop("when", [])
    if not isinstance(conditional, list) or not all(isinstance(each, dict) for each in conditional):
        raise UsageError(f"`when` in {file} is not a list of tables", "Start each with [[when]].")
    return [_section(each, file, settings) for each in (table, *conditional)]


def _section(table: dict[str, Any], file: Path, settings: Settings) -> Section:
    refuse_unknown_keys(table, KEYS, str(file))
    try:
        from_json(Recipe, table)
        section = from_json(Section, table | {"recipe": table})
    except ValueError as error:
        raise UsageError(f"In {file}, {error}", "See docs/reference/recipes.md.") from None
    for target in section.targets:
        if target not in settings.targets:
            raise UsageError(f"Unknown target {target!r} in {file}", suggestion(target, settings.targets))
    return section


def project_sections(settings: Settings, project: str) -> list[Section]:
    files = (file for file in recipe_files(settings) if canonicalize_name(file.stem) == project)
    return [section for file in files for section in read_sections(file, settings)]


def recipe_in_effect(sections: Iterable[Section], version: str, target: str) -> Recipe:
    """All the sections that apply, in order."""
    recipe = Recipe()
    for section in sections:
        if section.applies(version, target):
            recipe |= section.recipe
    return recipe


def operator_recipe(settings: Settings, project: str, version: str, target: str) -> Recipe:
    return recipe_in_effect(project_sections(settings, project), version, target)
