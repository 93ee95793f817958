"""`wheelfarm check`."""

import click

from wheelfarm_master.cli.shared import current_farm, json_option, say, say_json
from wheelfarm_master.maintenance.checking import Finding, check_farm
from wheelfarm_master.reports.wording import counted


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
