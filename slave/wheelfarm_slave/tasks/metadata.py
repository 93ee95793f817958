"""Asking a snapshot's build backend for its name and version, in the sandbox and with the usual repairs."""

from collections.abc import Callable

from wheelfarm_common.diagnosis.findings import explain
from wheelfarm_common.diagnosis.logs import verdict_note
from wheelfarm_common.model.builds import BuildReport, Diagnosis
from wheelfarm_common.model.states import Reason, State
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import BuildError
from wheelfarm_slave.building.own_sources import read_pip_report
from wheelfarm_slave.repair.conclusion import best_try
from wheelfarm_slave.repair.history import Try
from wheelfarm_slave.repair.next_try import next_try
from wheelfarm_slave.repair.outcomes import Outcome, diagnose_error
from wheelfarm_slave.repair.planning import Plan
from wheelfarm_slave.repair.tries import Tries

_NO_TAGS = Diagnosis(
    Reason.INCOMPLETE_SDIST,
    "Its version comes from a git repository, and the source has none.",
    "Name a clone or a git URL instead, or state the version in pyproject.toml.",
)


def read_metadata(attempt: Attempt, announce: Callable[[str], None]) -> BuildReport:
    try:
        plan = Plan(attempt, attempt.sdist())
    except BuildError as error:
        return _failed(diagnose_error(error), attempt)
    tries, history = Tries(attempt, plan, announce), list[Try]()
    while step := next_try(plan.start, history, plan.repairs):
        outcome = tries.build(step)
        if metadata := read_pip_report(attempt.slot.workspace):
            return BuildReport(State.BUILT, metadata=metadata)
        failure = outcome if isinstance(outcome, Outcome) else Outcome()
        # The repair for this gives the backend the version, which is what nobody knows here.
        if any(finding.rule.name == "version-from-repository" for finding in failure.findings):
            return _failed(_NO_TAGS, attempt)
        history.append(Try(step, failure))
    outcome = best_try(plan.start, history).outcome
    if outcome.needs and outcome.diagnosis is None:
        return BuildReport(State.WAITING, needs=outcome.needs)
    return _failed(outcome.diagnosis or explain(outcome.findings), attempt)


def _failed(diagnosis: Diagnosis, attempt: Attempt) -> BuildReport:
    attempt.log.note(verdict_note(diagnosis))
    return BuildReport(State.FAILED, diagnosis=diagnosis)
