"""`wheelfarm check` and `wheelfarm prune`."""

import click

from wheelfarm_common.model.text import counted
from wheelfarm_master.cli.options import current_farm, dry_run_option, json_option
from wheelfarm_master.cli.output import say, say_json, tell
from wheelfarm_master.operations import pruning
from wheelfarm_master.operations.checking.farm_check import Finding, check_farm


@click.command()
@click.option("--repair", is_flag=True, help="Mend what can be mended.")
@click.option("--quick", is_flag=True, help="Compare the wheels' sizes, without reading them.")
@json_option
def check(repair: bool, quick: bool, as_json: bool) -> int:
    """Compare the store, the logs, the queue and the export with the database.

    It is safe beside a running farm. The exit status is 1 while a problem remains.

    \b
    Example:
      wheelfarm check --repair
    """
    findings = []
    with current_farm() as farm:
        for finding in check_farm(farm, repair=repair, thorough=not quick):
            findings.append(finding)
            if not as_json:
                say(_as_text(finding))
    is_clean = all(finding.repaired for finding in findings)
    if as_json:
        say_json({"clean": is_clean, "problems": [_as_json(finding) for finding in findings]})
    else:
        say(_summary(findings))
    return 0 if is_clean else 1


def _as_text(finding: Finding) -> str:
    problem = finding.problem
    label = "Repaired" if finding.repaired else "With --repair" if problem.mend else "To do"
    return f"{problem.description}\n  {label}: {problem.remedy}"


def _as_json(finding: Finding) -> dict[str, object]:
    problem = finding.problem
    return {
        "kind": problem.kind.value,
        "description": problem.description,
        "remedy": problem.remedy,
        "repairable": problem.mend is not None,
        "repaired": finding.repaired,
    }


def _summary(findings: list[Finding]) -> str:
    if not findings:
        return "The farm is clean."
    repaired = sum(finding.repaired for finding in findings)
    return f"Found {counted(len(findings), 'problem')}" + (f", and repaired {repaired}." if repaired else ".")


@click.command()
@click.option(
    "--days",
    type=click.IntRange(0, pruning.MAX_DAYS),
    metavar="N",
    help=f"Keep what is newer than this. [default: retention_days, else {pruning.DEFAULT_DAYS}]",
)
@dry_run_option
def prune(days: int | None, dry_run: bool) -> None:
    """Delete the logs of old failed attempts, unreferenced files, and what crashes left in the spool.

    A published wheel and the log of its build are never deleted. It is safe beside a running farm.

    \b
    Example:
      wheelfarm prune --days 90 --dry-run
    """
    with current_farm() as farm:
        if days is None:
            days = farm.settings.retention_days or pruning.DEFAULT_DAYS
        pruned = pruning.prune(farm, days, dry_run=dry_run)
    if pruned.warning:
        tell(pruned.warning)
    say(f"{'Would delete' if dry_run else 'Deleted'} {pruned}." if pruned else "There is nothing to prune.")
