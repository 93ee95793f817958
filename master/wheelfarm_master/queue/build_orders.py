"""Writing a job as an order for a slave, from its sdist, the settings and three layers of recipes."""

import time
from dataclasses import replace

from wheelfarm_common.model.builds import BuildOrder, Diagnosis, Sdist
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.targets import Target
from wheelfarm_master.config.recipe_files import NO_RECIPE, WrittenRecipe, operator_recipe, shipped_recipe
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.queue.claims import Job

UNUSABLE_RECIPE = "recipe"
"""The subject of a failure that a malformed recipe file caused, before any build."""


def unusable_recipe(whose: str, error: UsageError) -> Diagnosis:
    summary = f"The recipe of {whose} can't be used. {error.cause}."
    return Diagnosis(Reason.UNKNOWN, summary, f"{error.remedy} Then build again.", subject=UNUSABLE_RECIPE)


def _bare_order(settings: Settings, target: Target, project: str, version: str, sdist: Sdist) -> BuildOrder:
    """The part of an order that the settings and the source decide."""
    tools = ("git",) if sdist.snapshot and sdist.snapshot.has_history else ()
    recipe = Recipe(debian_packages=tools, bundle_libraries=settings.bundle_libraries or None)
    return BuildOrder(project, version, target, sdist, upstream="", recipe=recipe, limits=settings.limits)


def write_metadata_order(settings: Settings, target: Target, project: str, sdist: Sdist) -> BuildOrder:
    """The order of a metadata task. The version is unknown, and the project may be too."""
    order = _bare_order(settings, target, project, "", sdist)
    recipe = operator_recipe(settings, project, "0", target.name).recipe if project else Recipe()
    return replace(order, recipe=order.recipe | recipe, upstream=settings.upstream, released=int(time.time()))


def write_order(settings: Settings, job: Job, sdist: Sdist, operators: WrittenRecipe) -> BuildOrder:
    order = _bare_order(settings, settings.target(job.target), job.project, job.version, sdist)
    shipped = shipped_recipe(settings, job.project, job.version, job.target)
    return replace(
        with_recipes(order, shipped, job.learned, operators),
        upstream=settings.upstream,
        released=job.released,
        refused_requirements=job.refused_requirements,
    )


def with_recipes(
    order: BuildOrder, shipped: WrittenRecipe, learned: Recipe, operators: WrittenRecipe
) -> BuildOrder:
    """Lay the recipes over an order: the shipped one, then the learned one, then the operator's.

    The slave lets `recipe` win over `learned`, so a shipped variable that was learned anew is left out.
    Flags and search paths stay, since the slave adds those up.
    """
    if shipped is operators is NO_RECIPE:
        return replace(order, learned=learned)
    variables = {
        name: value
        for name, value in shipped.recipe.environment.items()
        if name not in learned.environment or name.endswith(("FLAGS", "PATH"))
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
