"""`wheelfarm show`."""

import json
from collections import defaultdict
from dataclasses import replace

import click
from packaging.version import Version
from sqlalchemy import Connection

from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning, yanked_warning
from wheelfarm_master.catalogue.releases import NoMatchError
from wheelfarm_master.cli.options import current_farm, json_option, target_option
from wheelfarm_master.cli.output import exit_status, print_results, say, say_json
from wheelfarm_master.config.recipe_files import (
    WrittenRecipe,
    project_sections,
    recipe_in_effect,
    shipped_sections,
)
from wheelfarm_master.index.page import QUARANTINED
from wheelfarm_master.index.stored_wheels import verify_project
from wheelfarm_master.queue.learned_recipes import learned_recipes, recipe_for
from wheelfarm_master.queue.results import (
    JobResult,
    MatchedJob,
    UnofferedBuildError,
    matching_jobs,
    results_of,
)
from wheelfarm_master.reports.projects import find_project, releases_of

_LISTED_VERSIONS = 6
_QUARANTINED = "Upstream has quarantined this project as possibly harmful: remove it from your devices."
_DELETED = "Upstream has deleted this release, so it is not served: move to another, or set keep_deleted."


def _with_standing(
    connection: Connection, name: str, results: list[JobResult], keep_deleted: bool
) -> list[JobResult]:
    """With a warning on each release that installers pass over, however well it was built."""
    project = find_project(connection, name, keep_deleted)
    assert project is not None
    releases = {release.version: release for release in releases_of(connection, project)}

    def warned(result: JobResult) -> JobResult:
        release = releases[Version(str(result.version))]
        if project.status == QUARANTINED:
            warning = WheelWarning(WarningCode.WITHDRAWN, _QUARANTINED)
        elif release.is_withdrawn:
            warning = WheelWarning(WarningCode.WITHDRAWN, _DELETED)
        elif release.yank is not None:
            warning = yanked_warning(release.yank)
        else:
            return result
        return replace(result, warnings=(*result.warnings, warning))

    return list(map(warned, results))


def _toml(recipe: WrittenRecipe) -> list[str]:
    """The recipe as an operator would write it."""
    keys: dict[str, object] = {}
    names = {"patches": [patch.name for patch in recipe.recipe.patches]} if recipe.recipe.patches else {}
    for key, value in (recipe.keys | names).items():
        keys |= (
            {f"{key}.{name}": each for name, each in value.items()}
            if isinstance(value, dict)
            else {key: value}
        )
    return [f"  {key} = {_toml_value(value)}" for key, value in keys.items()]


def _toml_value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{json.dumps(key)} = {_toml_value(each)}' for key, each in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)


def _print_recipes(title: str, jobs: list[MatchedJob], recipes: list[WrittenRecipe]) -> None:
    versions: dict[tuple[str, str], list[str]] = defaultdict(list)
    for job, recipe in zip(jobs, recipes, strict=True):
        if recipe.keys:
            versions[job.target, "\n".join(_toml(recipe))].append(str(job.version))
    for (target, lines), covered in versions.items():
        rest = len(covered) - _LISTED_VERSIONS
        listed = ", ".join(covered[:_LISTED_VERSIONS]) + (f" and {rest} more" if rest > 0 else "")
        say(f"\n{title} for {listed} on {target}:\n{lines}")


@click.command()
@click.argument("spec")
@target_option
@json_option
def show(spec: str, targets: tuple[str, ...], as_json: bool) -> int:
    """Show the result for each release and target, and the recipes in effect.

    The exit status is 1 when one of them has failed, is skipped or is damaged.

    \b
    Example:
      wheelfarm show 'cffi>=1.17'
    """
    wanted = Spec.parse(spec)
    with current_farm() as farm, farm.database.connect() as connection:
        if farm.files.is_local:
            verify_project(farm.database, farm.files, wanted.name)
        try:
            jobs = matching_jobs(connection, wanted, targets)
        except (NoMatchError, UnofferedBuildError):
            if as_json:
                say_json([])
            raise
        results = _with_standing(
            connection,
            wanted.name,
            results_of(connection, [job.job_id for job in jobs], offered=True),
            farm.settings.keep_deleted,
        )
        taught = {
            target: learned_recipes(connection, wanted.name, target)
            for target in {job.target for job in jobs}
        }
    learned = [WrittenRecipe(recipe_for(str(job.version), taught[job.target]).as_written()) for job in jobs]
    shipped, written = (
        [recipe_in_effect(sections, str(job.version), job.target) for job in jobs]
        for sections in (
            shipped_sections(farm.settings, wanted.name),
            project_sections(farm.settings, wanted.name),
        )
    )
    if as_json:
        layers = {"shipped": shipped, "learned": learned, "recipe": written}
        say_json(
            [
                result.as_json() | {key: to_json(layer[number].recipe) for key, layer in layers.items()}
                for number, result in enumerate(results)
            ]
        )
    else:
        print_results(results, as_json=False)
        _print_recipes("The shipped recipe", jobs, shipped)
        _print_recipes("The recipe learned from repairs", jobs, learned)
        _print_recipes("The operator's recipe", jobs, written)
    return exit_status(results)
