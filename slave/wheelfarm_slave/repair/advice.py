"""The advice for a build that still fails. A log rule's own advice is often what the slave has just tried."""

from collections.abc import Sequence
from dataclasses import replace

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.text import one_line
from wheelfarm_slave.repair.changes import Change, describe
from wheelfarm_slave.repair.outcomes import Outcome
from wheelfarm_slave.repair.remedies import Repair, remedies

_LOOKED_UP = (Lack.HEADER, Lack.LIBRARY, Lack.PKG_CONFIG, Lack.CMAKE_PACKAGE, Lack.PROGRAM, Lack.SOFTWARE)
_NAMED_CHANGES = 4


def _changes_tried_for(finding: Finding, repairs: Sequence[Repair], tries: Sequence[Change]) -> list[Change]:
    answers = [repair.change for repair in repairs if repair.cause and repair.cause.key == finding.key]
    # A remedy may also have come with a learned recipe, for another finding, or as the last resort.
    advised = list(remedies().get(finding.rule.name, ()))
    if "period_tools" in finding.rule.advice:
        advised.append(Change(period_tools=True))
    return answers + [change for change in advised if any(each + change == each for each in tries)]


def with_remaining_advice(outcome: Outcome, repairs: Sequence[Repair], tries: Sequence[Change]) -> Outcome:
    """The outcome of a search that has run out of repairs, with advice that repeats none of them."""
    finding = next((each for each in outcome.findings if each.diagnosis == outcome.diagnosis), None)
    if finding is None or outcome.is_final or outcome.wheels:
        return outcome
    if tried := list(dict.fromkeys(filter(None, map(describe, _changes_tried_for(finding, repairs, tries))))):
        advice = (
            f"The farm already tried {'; '.join(tried[:_NAMED_CHANGES])}, and the build still fails. "
            "Use another release, or patch this one in a recipe."
        )
    elif finding.rule.lack in _LOOKED_UP and finding.subject:
        advice = (
            f"The farm searched the target's Debian packages for {finding.subject}, but none helps. "
            "If another apt archive has it, add that archive to the target. Otherwise use another release."
        )
    else:
        return outcome
    return replace(outcome, diagnosis=replace(finding.diagnosis, advice=one_line(advice)))
