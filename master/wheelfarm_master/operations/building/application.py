"""An application's own settings: the [tool.wheelfarm] table of its pyproject.toml."""

from collections.abc import Iterable, Mapping
from dataclasses import field
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import check_debian_packages
from wheelfarm_common.model.wheel_warnings import WarningCode
from wheelfarm_common.system.user_files import read_text, refuse_unknown_keys, suggestion
from wheelfarm_master.config.recipe_files import WrittenRecipe, project_sections, recipe_in_effect
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.config.targets import unknown_target_remedy
from wheelfarm_master.manifests.documents import Document, Table

KEYS = ("targets", "specs", "requirement-files", "debian-packages", "recipes", "accept-warnings")
_ALL = "*"
"""The key under which a list applies to every target, or to every project."""


@frozen
class Application:
    file: Path | None = None
    """None when there is no application, and the rest is empty."""
    targets: tuple[str, ...] = ()
    specs: tuple[str, ...] = ()
    requirement_files: tuple[Path, ...] = ()
    recipes: Path | None = None
    debian_packages: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    accepted_warnings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def packages_for(self, target: str) -> set[str]:
        return {*self.debian_packages.get(_ALL, ()), *self.debian_packages.get(target, ())}

    def accepts(self, project: str, code: WarningCode) -> bool:
        return any(code in self.accepted_warnings.get(key, ()) for key in (_ALL, project))

    def recipe(self, settings: Settings, project: str, version: str, target: str) -> WrittenRecipe | None:
        """None unless it has one that says something about this build."""
        if self.recipes is None:
            return None
        recipe = recipe_in_effect(project_sections(settings, project, self.recipes), version, target)
        return recipe if recipe.digest else None


def find_application(settings: Settings, folders: Iterable[Path]) -> Application:
    """That of the first folder whose pyproject.toml has the table."""
    for folder in folders:
        path = folder / "pyproject.toml"
        # A broken file that never mentions the farm is not this command's business.
        if path.is_file() and "wheelfarm" in (text := read_text(path, errors="replace")):
            document = Document(path, text)
            if "wheelfarm" in document.table("tool"):
                return _read_application(document, document.table("tool", "wheelfarm"), settings)
    return Application()


def _read_application(document: Document, table: Table, settings: Settings) -> Application:
    where = f"[tool.wheelfarm] of {document.path}"
    refuse_unknown_keys(table, KEYS, where)
    targets = tuple(dict.fromkeys(document.each(table, "targets", str)))
    packages = _lists(document, table, "debian-packages")
    for target in [*targets, *(key for key in packages if key != _ALL)]:
        if target not in settings.targets:
            raise UsageError(
                f"Unknown target {target!r} in {where}", unknown_target_remedy(target, settings.targets)
            )
    try:
        check_debian_packages(tuple(name for names in packages.values() for name in names))
    except ValueError as error:
        raise UsageError(f"In {where}, {error}", "Write each package as a string of its own.") from None
    accepted = _lists(document, table, "accept-warnings")
    for code in (code for codes in accepted.values() for code in codes):
        if code not in list(WarningCode):
            raise UsageError(f"Unknown warning {code!r} in {where}", suggestion(code, list(WarningCode)))
    recipes = _path(document, document.get(table, "recipes", str)) if "recipes" in table else None
    if recipes and not recipes.is_dir():
        raise UsageError(f"{recipes}, which {where} names, is not a folder", "Correct the path.")
    specs = tuple(document.each(table, "specs", str))
    files = tuple(_path(document, name) for name in document.each(table, "requirement-files", str))
    return Application(
        document.path,
        targets,
        specs,
        requirement_files=files if specs or files else (document.path,),
        recipes=recipes,
        debian_packages=packages,
        accepted_warnings={canonicalize_name(project): codes for project, codes in accepted.items()},
    )


def _lists(document: Document, table: Table, key: str) -> dict[str, tuple[str, ...]]:
    """A table of lists, or one list for all."""
    if isinstance(lists := table.get(key), dict):
        return {name: tuple(document.each(lists, name, str)) for name in lists}
    return {_ALL: tuple(document.each(table, key, str))}


def _path(document: Document, text: str) -> Path:
    return document.path.parent / text.replace("\\", "/")
