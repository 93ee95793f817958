"""`wheelfarm audit`: the advisories that apply to the farm's wheels, or to an application's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.text import counted, one_line
from wheelfarm_master.audits.findings import Action, Finding
from wheelfarm_master.cli.build import build_and_wait
from wheelfarm_master.cli.options import current_farm, file_options, json_option, target_option
from wheelfarm_master.cli.output import say, say_json, tell, tell_all
from wheelfarm_master.farm import Farm
from wheelfarm_master.operations.applications import Installations, find_installations
from wheelfarm_master.operations.auditing import AuditOptions, audit_application, audit_farm
from wheelfarm_master.operations.building.read import BuildRequest, read_request

_SHOWN_WHEELS = 10


def installations_of(farm: Farm, request: BuildRequest) -> Installations:
    files = read_request(farm.settings, replace(request, with_deps=True, dry_run=True, is_trial=True))
    return find_installations(farm, files, lambda: build_and_wait(farm, files, wait=False))


def fail_if_incomplete(problems: Sequence[str]) -> None:
    """Its exit status is not 1, which means that an advisory applies."""
    if problems:
        tell_all("Error", problems)
        raise UsageError("The output leaves out those requirements", "Mend them, or give a lock file.")


def _describe(finding: Finding) -> list[str]:
    if finding.action is Action.UPGRADE_PIN:
        lines = [f"{finding.package} {finding.version} on {finding.target}"]
    else:
        lines = [f"Debian's {finding.package} {finding.version or 'of unknown version'} on {finding.target}"]
        users = list(
            dict.fromkeys(one_line(f"{each.name} {each.version} ({each.linkage})") for each in finding.wheels)
        )
        more = f" and {len(users) - _SHOWN_WHEELS:,} more" if len(users) > _SHOWN_WHEELS else ""
        lines.append(f"  Used by {', '.join(users[:_SHOWN_WHEELS])}{more}")
    for flaw in finding.advisories:
        aliases = f" ({', '.join(flaw.aliases)})" if flaw.aliases else ""
        fix = f"fixed in {flaw.fixed}" if flaw.fixed else "no fix yet"
        lines.append(
            "  " + one_line(f"{flaw.id}{aliases}, {fix}{': ' if flaw.summary else ''}{flaw.summary}")
        )
    return [*lines, f"  {finding.advice}"]


@click.command("audit")
@file_options()
@click.option(
    "--advisories",
    "feeds",
    metavar="PATH_OR_URL",
    multiple=True,
    help="OSV's zip or JSON file, or a folder of them. May be repeated. [default: the setting, or OSV's]",
)
@click.option(
    "--ignore", "ignored", metavar="ID", multiple=True, help="Leave out an advisory. May be repeated."
)
@target_option
@json_option
def audit_command(
    files: tuple[Path, ...],
    extras: tuple[str, ...],
    groups: tuple[str, ...],
    feeds: tuple[str, ...],
    ignored: tuple[str, ...],
    targets: tuple[str, ...],
    as_json: bool,
) -> int:
    """List the advisories that apply to an application, or to the whole farm, and say what to do.

    It checks each release against PyPI's advisories, and each library that a wheel links, bundles or opens
    against Debian's. It builds nothing. The exit status is 1 when an advisory applies.

    \b
    Examples:
      wheelfarm audit -r requirements.lock
      wheelfarm audit --advisories pypi.zip --advisories debian.zip
    """
    options = AuditOptions(feeds, ignored)
    problems: Sequence[str] = ()
    with current_farm() as farm:
        if files:
            request = BuildRequest("audit", files=files, extras=extras, groups=groups, targets=targets)
            installations = installations_of(farm, request)
            audit, problems = audit_application(farm, options, installations), installations.problems
        else:
            audit = audit_farm(farm, options, targets, tell)
    if as_json:
        say_json(to_json(audit.findings))
    else:
        for finding in audit.findings:
            say("\n".join(_describe(finding)))
    for sentence in audit.unchecked:
        tell(sentence)
    applying = len({flaw.id for finding in audit.findings for flaw in finding.advisories})
    tell(f"Found {counted(applying, 'flaw')} in {counted(audit.wheels, 'wheel')}.")
    fail_if_incomplete(problems)
    return int(bool(audit.findings))
