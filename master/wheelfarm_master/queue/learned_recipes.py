"""What repairs have taught the farm about each project and target."""

import json

from sqlalchemy import Connection, select, text

from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_master.db.tables import lessons, projects
from wheelfarm_master.queue.claims import Job

_LEARN = text("""
    INSERT INTO lessons (project_id, target, recipe, min_memory_mb)
    VALUES (:project, :target, :recipe, :min_memory_mb)
    ON CONFLICT (project_id, target) DO UPDATE
    SET recipe = excluded.recipe, min_memory_mb = greatest(lessons.min_memory_mb, excluded.min_memory_mb)
""")


def remember_recipe(connection: Connection, job: Job, recipe: Recipe) -> None:
    """Keep what this build needed, so that the project's next release has it on its first try."""
    # Only a retry shows that the memory was needed. An operator's recipe may have asked for it.
    needed_memory = job.min_memory_mb if job.retries else 0
    if recipe or job.learned or needed_memory:
        lesson = {"recipe": json.dumps(to_json(recipe)), "min_memory_mb": needed_memory}
        connection.execute(_LEARN, lesson | {"project": job.project_id, "target": job.target})


def learned_recipe(connection: Connection, project: str, target: str) -> Recipe:
    """What repairs have taught the farm."""
    learned = connection.scalar(
        select(lessons.c.recipe).join(projects).where(projects.c.name == project, lessons.c.target == target)
    )
    return from_json(Recipe, learned or {})
