"""Recipe files, one for a project: the operator's in the home's recipes folder, and the shipped ones."""

import dataclasses
import functools
import hashlib
import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfarm_common.model.builds import MAX_MEMORY_MB
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.system.user_files import read_text, read_toml, refuse_unknown_keys
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.config.targets import unknown_target_remedy

KEYS = ("versions", "targets", *(field.name for field in dataclasses.fields(Recipe)))
# The other options are written as variables.
_OPTIONS = ("links", "newer_libraries")
MAX_RECIPE_BYTES = 64 * 1024
MAX_PATCH_BYTES = 512 * 1024
"""They travel in the order, which must fit in one message."""
SHIPPED_FOLDER = Path(__file__).with_name("recipes")

# Files that were meant as recipes. Notes, patches and editors' backups may lie beside them.
_MISNAMED = re.compile(r"([\w.-]+?)(?:\.toml\.(?:txt|toml)|\.tml|\.ya?ml|\s*[=<>~!(].*\.toml)", re.IGNORECASE)
_WITH_VERSION = re.compile(r"(.+)[-_]\d+(?:\.\d+)+")


@frozen
class Section:
    """A recipe, and the builds that it applies to."""

    recipe: Recipe
    versions: str = ""
    targets: tuple[str, ...] = ()
    period_tools: bool | None = None
    """Unlike the recipe's own key, this tells `false` from silence."""

    def __post_init__(self) -> None:
        SpecifierSet(self.versions)
        if (self.recipe.memory_mb or 0) > MAX_MEMORY_MB:
            raise ValueError("memory_mb is more than any machine has")

    def applies(self, version: str, target: str) -> bool:
        in_range = SpecifierSet(self.versions).contains(version, prereleases=True)
        return in_range and (not self.targets or target in self.targets)


def _files(folder: Path) -> list[Path]:
    # Not glob, which takes a folder that it may not read for an empty one.
    try:
        return sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise UsageError(
            f"Can't read {folder}: {error.strerror}", "Make it a folder that you can read."
        ) from None


def _is_toml(file: Path) -> bool:
    return file.suffix.lower() == ".toml"


def recipe_files(settings: Settings, folder: Path | None = None) -> list[Path]:
    """The operator's recipes, with those that are wrongly named, which `read_sections` refuses."""
    files = _files(folder or settings.home / "recipes")
    return [file for file in files if _is_toml(file) or _MISNAMED.fullmatch(file.name)]


def _project_of(file: Path) -> str:
    misnamed = _MISNAMED.fullmatch(file.name)
    return canonicalize_name(misnamed[1] if misnamed else file.stem.strip())


def project_files(settings: Settings, project: str, folder: Path | None = None) -> list[Path]:
    """A file such as name-1.0.toml is refused only here, since it may also be the recipe of `name-1-0`."""
    files = []
    for file in recipe_files(settings, folder):
        if _project_of(file) == project:
            files.append(file)
        elif (match := _WITH_VERSION.fullmatch(file.stem)) and canonicalize_name(match[1]) == project:
            raise _misnamed(file, project)
    return files


def _misnamed(file: Path, project: str) -> UsageError:
    return UsageError(
        f"{file} is not named as a recipe is",
        f"Write it in TOML, as {project}.toml. Its `versions` key limits it to some releases.",
    )


@functools.cache
def shipped_files() -> dict[str, Path]:
    return {_project_of(file): file for file in _files(SHIPPED_FOLDER) if _is_toml(file)}


def read_sections(file: Path, settings: Settings) -> list[Section]:
    """The file's top-level keys, then each of its [[when]] tables."""
    if _MISNAMED.fullmatch(file.name):
        raise _misnamed(file, _project_of(file))
    table = read_toml(file)
    if file.stat().st_size > MAX_RECIPE_BYTES:
        raise UsageError(f"{file} is larger than 64 KiB", "Shorten it.")
    refuse_unknown_keys(table, [*KEYS, "when"], str(file))
    conditional = table.pop("when", [])
    if not isinstance(conditional, list) or not all(isinstance(each, dict) for each in conditional):
        raise UsageError(f"`when` in {file} is not a list of tables", "Start each with [[when]].")
    sections = [_section(each, file, settings) for each in (table, *conditional)]
    patches = {patch.text for section in sections for patch in section.recipe.patches}
    if len(json.dumps(list(patches))) > MAX_PATCH_BYTES:
        raise UsageError(
            f"The patches of {file} come to more than {MAX_PATCH_BYTES >> 10} KiB",
            "Leave generated files out of them, or build from a fork of the project.",
        )
    return sections


def _section(table: dict[str, Any], file: Path, settings: Settings) -> Section:
    refuse_unknown_keys(table, KEYS, str(file))
    if isinstance(options := table.get("options"), dict):
        refuse_unknown_keys(options, _OPTIONS, f"options in {file}")
    try:
        table = _as_record(table, file)
        from_json(Recipe, table)
        section = from_json(Section, table | {"recipe": table})
    except ValueError as error:
        raise UsageError(f"In {file}, {error}", "See docs/reference/recipes.md.") from None
    for target in section.targets:
        if target not in settings.targets:
            raise UsageError(
                f"Unknown target {target!r} in {file}", unknown_target_remedy(target, settings.targets)
            )
    return section


def _as_record(table: dict[str, Any], file: Path) -> dict[str, Any]:
    """The table with the keys that a file spells more freely than an order does."""
    record = dict(table)
    if "patches" in table:
        names = table["patches"]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError('patches: expected a list of files, such as ["fix.patch"]')
        record["patches"] = [{"name": name, "text": _read_patch(file.parent / name)} for name in names]
    if isinstance(settings := table.get("config_settings"), dict):
        record["config_settings"] = dict(_flattened(settings))
    if isinstance(check := table.get("check"), str):
        record["check"] = textwrap.dedent(check).strip()
    return record


def _read_patch(path: Path) -> str:
    text = read_text(path)
    if not re.search(r"^(?:@@ -\d|diff --git |\*{15}$)", text, re.MULTILINE):
        raise UsageError(f"{path} is not a patch", "Make it with `git diff` or `diff -u`.")
    return text if text.endswith("\n") else f"{text}\n"


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """To TOML, `cmake.define.FAST = true` is nested tables and a Boolean. A backend takes a key and text."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            values = value if isinstance(value, list) else [value]
            yield prefix + key, [json.dumps(each) if isinstance(each, int) else each for each in values]


def project_sections(settings: Settings, project: str, folder: Path | None = None) -> list[Section]:
    """From the operator's recipes, or from those in an application's `folder`."""
    return [
        section
        for file in project_files(settings, project, folder)
        for section in read_sections(file, settings)
    ]


def shipped_sections(settings: Settings, project: str) -> list[Section]:
    file = shipped_files().get(project)
    return read_sections(file, settings) if file else []


@frozen
class WrittenRecipe:
    """What a project's recipe files say about one build."""

    recipe: Recipe = dataclasses.field(default_factory=Recipe)
    forbids_period_tools: bool = False
    learned: Recipe | None = None
    """To repeat an earlier build: its repairs, in place of what the farm has learned since."""

    @property
    def keys(self) -> dict[str, Any]:
        """The keys that are set, as JSON values."""
        defaults = to_json(Recipe())
        keys = {key: value for key, value in to_json(self.recipe).items() if value != defaults.get(key)}
        if options := keys.get("options"):
            keys["options"] = {name: value for name, value in options.items() if value not in (None, [], {})}
        return keys | {"period_tools": False} if self.forbids_period_tools else keys

    @property
    def digest(self) -> str:
        """Empty when no key is set. Comments, layout and keys that a later release adds do not change it."""
        keys = None if self is NO_RECIPE else self.keys
        return hashlib.sha256(json.dumps(keys, sort_keys=True).encode()).hexdigest() if keys else ""


NO_RECIPE = WrittenRecipe()
"""Nearly every job has this one, so claims test for it by identity and skip the work."""


def recipe_in_effect(sections: Sequence[Section], version: str, target: str) -> WrittenRecipe:
    """All the sections that apply, in order."""
    if not sections:
        return NO_RECIPE
    recipe, period_tools = Recipe(), None
    for section in sections:
        if section.applies(version, target):
            recipe |= section.recipe
            period_tools = period_tools if section.period_tools is None else section.period_tools
    return WrittenRecipe(dataclasses.replace(recipe, period_tools=bool(period_tools)), period_tools is False)


def operator_recipe(settings: Settings, project: str, version: str, target: str) -> WrittenRecipe:
    return recipe_in_effect(project_sections(settings, project), version, target)


def shipped_recipe(settings: Settings, project: str, version: str, target: str) -> WrittenRecipe:
    return recipe_in_effect(shipped_sections(settings, project), version, target)
