"""`wheelfarm audit`: the advisories that apply to the farm's wheels, or to an application's."""

import sys
from pathlib import Path

import click

from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.text import counted, one_line
from wheelfarm_master.audits.findings import Action, Finding
from wheelfarm_master.cli.options import current_farm, json_option, target_option
from wheelfarm_master.cli.output import say, say_json, tell
from wheelfarm_master.operations.applications import read_application
from wheelfarm_master.operations.auditing import AuditOptions, audit_applications, audit_farm

_SHOWN_WHEELS = 10

lock_option = click.option(
    "-r",
    "--requirement",
    "files",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="An application's lock file, or any file that `build -r` reads.",
)


def _describe(finding: Finding) -> list[str]:
    if finding.action is Action.UPGRADE_PIN:
        lines = [f"{finding.package} {finding.version} on {finding.target}"]
    else:
        lines = [f"Debian's {finding.package} {finding.version or 'of unknown version'} on {finding.target}"]
        users = list(dict.fromkeys(f"{each.name} {each.version} ({each.linkage})" for each in finding.wheels))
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
@lock_option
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
    feeds: tuple[str, ...],
    ignored: tuple[str, ...],
    targets: tuple[str, ...],
    as_json: bool,
) -> None:
    """List the advisories that apply to an application, or to the whole farm, and say what to do.

    It checks each release against PyPI's advisories, and each library that a wheel links, bundles or opens
    against Debian's. It builds nothing. The exit status is 1 when an advisory applies.

    \b
    Examples:
      wheelfarm audit -r requirements.lock
      wheelfarm audit --advisories pypi.zip --advisories debian.zip
    """
    options = AuditOptions(feeds, ignored)
    with current_farm() as farm:
        if files:
            chosen = [farm.settings.target(name) for name in targets or [None]]
            audit = audit_applications(
                farm, options, [read_application(farm, files, each) for each in chosen]
            )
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
    sys.exit(int(bool(audit.findings)))
