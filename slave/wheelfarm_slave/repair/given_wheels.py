"""An order that names a wheel to examine: that wheel if it will do, and otherwise a build of the sdist."""

from collections.abc import Callable
from dataclasses import replace

from wheelfarm_common.diagnosis.logs import verdict_note
from wheelfarm_common.model.builds import BuildReport, Diagnosis, GivenWheel
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import BuildError, NoWheelError
from wheelfarm_slave.repair.outcomes import diagnose_error, diagnose_refusal
from wheelfarm_slave.repair.tries import failure_to_load
from wheelfarm_slave.roots.apt import UnknownPackageError
from wheelfarm_slave.verify.examination import Examination, examine


def examine_first(
    wheel: GivenWheel, attempt: Attempt, announce: Callable[[str], None], build: Callable[[], BuildReport]
) -> BuildReport:
    attempt.log.note(one_line(f"examining {wheel.filename}"))
    try:
        examination = examine(wheel, attempt)
    except NoWheelError as error:
        refusal = diagnose_refusal(error.requirements, attempt.order)
        return _failed(refusal, attempt) if refusal else BuildReport(State.WAITING, needs=error.requirements)
    except (BuildError, UnknownPackageError) as error:
        return _failed(diagnose_error(error), attempt)
    verdict, foreign = examination.verdict, examination.foreign
    unloadable = failure_to_load(list(verdict.failures)).diagnosis if verdict.failures else None
    if not (fault := foreign or unloadable or verdict.diagnosis):
        return _accepted(wheel, examination, attempt)
    why_not_built = "There is no sdist to build instead."
    if attempt.order.sdist.filename:
        announce(f"Building the sdist, since {wheel.filename} will not do. {fault.summary}")
        report = build()
        if report.diagnosis is None or report.diagnosis.reason.is_retried:
            return report
        # Only a build finds out which library is too old, and what would do. pylibiio 1.0 fails so both ways.
        if fault is unloadable and report.diagnosis.reason is Reason.LIBRARY_TOO_OLD:
            return report
        why_not_built = f"Building the sdist failed too: {report.diagnosis.summary}"
    if verdict.starts and not verdict.is_unusable:
        # The code for another machine may belong to a feature that its user can do without.
        attempt.log.note(why_not_built)
        sentence = f"{fault.summary.rstrip('.')}: do without what needs that file, or use another release."
        verdict = verdict.with_warning(WarningCode.FOREIGN_CODE, sentence)
        return _accepted(wheel, replace(examination, verdict=verdict), attempt)
    return _failed(replace(fault, summary=one_line(f"{fault.summary.rstrip('.')}. {why_not_built}")), attempt)


def _accepted(wheel: GivenWheel, examination: Examination, attempt: Attempt) -> BuildReport:
    verdict = examination.verdict
    for warning in verdict.warnings:
        attempt.log.note(f"warning: {warning}")
    needs = f", and needs: apt install {' '.join(verdict.runtime_packages)}"
    attempt.log.note(one_line(f"{wheel.filename} will do{needs if verdict.runtime_packages else ''}"))
    return BuildReport(
        State.UPSTREAM,
        warnings=verdict.warnings,
        runtime_packages=verdict.runtime_packages,
        inventory=examination.inventory,
    )


def _failed(diagnosis: Diagnosis, attempt: Attempt) -> BuildReport:
    attempt.log.note(verdict_note(diagnosis))
    return BuildReport(State.FAILED, diagnosis=diagnosis)
