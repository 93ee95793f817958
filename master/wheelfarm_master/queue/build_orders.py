"""Writing a job as a task for a slave, from its sdist, the settings and three layers of recipes."""

from dataclasses import replace

from wheelfarm_common.model.builds import BuildOrder, Diagnosis, Sdist
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason
from wheelfarm_common.protocol.tasks import BuildTask, ExamineTask, MetadataTask, SuiteTask, Task
from wheelfarm_master.catalogue.choice import pc_wheel
from wheelfarm_master.config.recipe_files import NO_RECIPE, WrittenRecipe, shipped_recipe
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.queue.claims import Job
from wheelfarm_master.queue.job_types import Kind, Origin

UNUSABLE_RECIPE = "recipe"
"""The subject of a failure that a malformed recipe file caused, before any build."""


def unusable_recipe(whose: str, error: UsageError) -> Diagnosis:
    summary = f"The recipe of {whose} can't be used. {error.cause}."
    return Diagnosis(Reason.UNKNOWN, summary, f"{error.remedy} Then build again.", subject=UNUSABLE_RECIPE)


def write_task(settings: Settings, job: Job, operators: WrittenRecipe, updated_to: int) -> Task:
    target, sdist = settings.target(job.target), job.sdist or Sdist("", "")
    tools = ("git",) if sdist.snapshot and sdist.snapshot.has_history else ()
    for_pcs = pc_wheel(job.upstream_wheels, target)
    order = BuildOrder(
        job.project,
        job.version,
        target,
        sdist,
        settings.upstream,
        job.released,
        Recipe(debian_packages=tools, bundle_libraries=settings.bundle_libraries or None),
        limits=settings.limits,
        refused_requirements=job.refused_requirements,
        pc_wheel=for_pcs and Sdist(for_pcs.filename, for_pcs.url, for_pcs.hashes),
        updated_to=updated_to,
    )
    if job.standing.kind is Kind.METADATA:
        return MetadataTask(with_recipes(order, NO_RECIPE, job.learned, operators))
    shipped = shipped_recipe(settings, job.project, job.version, job.target)
    order = with_recipes(order, shipped, job.learned, operators)
    if job.standing.kind is Kind.TEST and job.examine:
        # Upstream's sdist of that version need not be the source of an imported wheel.
        is_imported = job.standing.origin is Origin.IMPORT
        return SuiteTask(replace(order, sdist=Sdist("", "")) if is_imported else order, job.examine)
    return ExamineTask(order, job.examine) if job.examine else BuildTask(order)


def with_recipes(
    order: BuildOrder, shipped: WrittenRecipe, learned: Recipe, operators: WrittenRecipe
) -> BuildOrder:
    """Lay the recipes over an order: the shipped one, then the learned one, then the operator's.

    The slave lets `recipe` win over `learned`, so a shipped variable that was learned anew is left out.
    """
    if shipped is operators is NO_RECIPE:
        return replace(order, learned=learned)
    variables = {
        name: value for name, value in shipped.recipe.environment.items() if name not in learned.environment
    }
    recipe = order.recipe | replace(shipped.recipe, environment=variables) | operators.recipe
    is_wanted = recipe.period_tools or learned.period_tools
    is_forbidden = operators.forbids_period_tools or (shipped.forbids_period_tools and not is_wanted)
    if is_forbidden:
        recipe, learned = replace(recipe, period_tools=False), replace(learned, period_tools=False)
    limits = replace(order.limits, timeout=recipe.timeout or order.limits.timeout)
    return replace(
        order, recipe=recipe, learned=learned, limits=limits, period_tools_allowed=not is_forbidden
    )
