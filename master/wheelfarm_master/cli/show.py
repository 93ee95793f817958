"""`wheelfarm show`."""

import json
from collections import defaultdict
from dataclasses import replace

import click
from packaging.version import Version
from sqlalchemy import Connection

from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.specs import Spec
from wheelfarm_master.catalogue.releases import NoMatchError
from wheelfarm_master.cli.options import current_farm, json_option, target_option
from wheelfarm_master.cli.output import exit_status, print_results, say, say_json
from wheelfarm_master.config.recipe_files import project_sections, recipe_in_effect
from wheelfarm_master.queue.learned_recipes import learned_recipe
from wheelfarm_master.queue.results import JobResult, MatchedJob, matching_jobs, results_of
from wheelfarm_master.reports.projects import find_project, releases_of

_LISTED_VERSIONS = 6
_WITHDRAWN = "Upstream has quarantined this project, so none of its wheels is served."


def _with_standing(connection: Connection, name: str, results: list[JobResult]) -> list[JobResult]:
    """With a warning on each release that installers pass over, however well it was built."""
    project = find_project(connection, name)
    assert project is not None
    warnings = {
        release.version: f"Yanked, so it installs only on an exact pin. {release.yank}".strip()
        for release in releases_of(connection, project)
        if release.yank is not None
    }

    def warned(result: JobResult) -> JobResult:
        warning = _WITHDRAWN if project.is_withdrawn else warnings.get(Version(str(result.version)))
        return replace(result, warnings=(*result.warnings, warning)) if warning else result

    return list(map(warned, results))


def _toml(recipe: Recipe) -> list[str]:
    """The recipe as an operator would write it."""
    keys = {key: value for key, value in to_json(recipe).items() if value}
    keys |= {f"environment.{name}": value for name, value in keys.pop("environment", {}).items()}
    return [f"  {key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]


def _print_recipes(jobs: list[MatchedJob], written: list[Recipe], learned: dict[str, Recipe]) -> None:
    versions: dict[tuple[str, str], list[str]] = defaultdict(list)
    for job, recipe in zip(jobs, written, strict=True):
        if recipe:
            versions[job.target, "\n".join(_toml(recipe))].append(str(job.version))
    for (target, lines), covered in versions.items():
        rest = len(covered) - _LISTED_VERSIONS
        listed = ", ".join(covered[:_LISTED_VERSIONS]) + (f" and {rest} more" if rest > 0 else "")
        say(f"\nThe operator's recipe for {listed} on {target}:\n{lines}")
    for target, recipe in learned.items():
        if recipe:
            say("\n".join([f"\nThe recipe learned from repairs on {target}:", *_toml(recipe)]))


@click.command()
@click.argument("spec")
@target_option
@json_option
def show(spec: str, targets: tuple[str, ...], as_json: bool) -> int:
    """Show the result for each release and target, and the recipes in effect.

    The exit status is 1 when one of them has failed or is skipped.

    \b
    Example:
      wheelfarm show 'cffi>=1.17'
    """
    wanted = Spec.parse(spec)
    with current_farm() as farm, farm.database.connect() as connection:
        try:
            jobs = matching_jobs(connection, wanted, targets)
        except NoMatchError:
            if as_json:
                say_json([])
            raise
        results = _with_standing(
            connection, wanted.name, results_of(connection, [job.job_id for job in jobs])
        )
        sections = project_sections(farm.settings, wanted.name)
        written = [recipe_in_effect(sections, str(job.version), job.target) for job in jobs]
        learned = {
            target: learned_recipe(connection, wanted.name, target)
            for target in dict.fromkeys(job.target for job in jobs)
        }
    if as_json:
        say_json(
            [
                result.as_json() | {"recipe": to_json(recipe), "learned": to_json(learned[result.target])}
                for result, recipe in zip(results, written, strict=True)
            ]
        )
    else:
        print_results(results, as_json=False)
        _print_recipes(jobs, written, learned)
    return exit_status(results)
