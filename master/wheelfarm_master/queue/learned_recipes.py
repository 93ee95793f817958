"""What repairs have taught the farm about each release and target."""

from collections.abc import Collection, Mapping

from packaging.version import Version
from sqlalchemy import Connection, delete, func, select
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.specs import Spec
from wheelfarm_master.catalogue.releases import lock_project
from wheelfarm_master.db.tables import lessons, projects

_NEW = insert(lessons)
_LEARN = _NEW.on_conflict_do_update(
    index_elements=list(lessons.primary_key),
    set_={
        "recipe": _NEW.excluded.recipe,
        "learned_at": func.now(),
        "min_memory_mb": func.greatest(lessons.c.min_memory_mb, _NEW.excluded.min_memory_mb),
    },
)


def recipe_for(version: str, learned: Mapping[str, Recipe]) -> Recipe:
    """What a release's build starts with, given the project's learned recipes by version, the latest last.

    From another release it takes only the Debian packages. Old tools, constraints and compiler flags make up
    for that release's own faults, and would hold this one back.
    """
    if version in learned:
        return learned[version]
    return Recipe(debian_packages=list(learned.values())[-1].debian_packages) if learned else Recipe()


def remember_recipe(
    connection: Connection, project_id: int, version: str, target: str, recipe: Recipe, memory_mb: int
) -> None:
    place = {"project_id": project_id, "version": version, "target": target}
    connection.execute(_LEARN, place | {"recipe": to_json(recipe), "min_memory_mb": memory_mb})


def learned_recipes(connection: Connection, project: str, target: str) -> dict[str, Recipe]:
    """By version, the latest last."""
    query = select(lessons.c.version, lessons.c.recipe).join(projects).order_by(lessons.c.learned_at)
    rows = connection.execute(query.where(projects.c.name == project, lessons.c.target == target))
    return {row.version: from_json(Recipe, row.recipe) for row in rows}


def forget(connection: Connection, spec: Spec, targets: Collection[str]) -> list[tuple[str, str]]:
    """Delete what was learned from the releases that match, and return each version and target."""
    in_scope = [lessons.c.project_id == lock_project(connection, spec.name)]
    if targets:
        in_scope.append(lessons.c.target.in_(targets))
    if spec.specifier:
        versions = filter(None, connection.scalars(select(lessons.c.version).where(*in_scope)).all())
        matches = [each for each in versions if spec.specifier.contains(Version(each), prereleases=True)]
        in_scope.append(lessons.c.version.in_(matches))
    rows = connection.execute(delete(lessons).where(*in_scope).returning(lessons.c.version, lessons.c.target))
    if forgotten := sorted((row.version, row.target) for row in rows):
        return forgotten
    where = f" on {', '.join(targets)}" if targets else ""
    raise FarmError(
        f"The farm has learned nothing from {spec}{where}",
        f"`wheelfarm show {spec.name}` prints the recipes in effect.",
    )
