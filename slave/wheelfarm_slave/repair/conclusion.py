"""The try to report when the search is over, with advice that does not repeat what was tried."""

from collections.abc import Sequence
from dataclasses import replace

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_slave.debian.names import library_name
from wheelfarm_slave.repair.changes import describe
from wheelfarm_slave.repair.gaps import gap_warnings
from wheelfarm_slave.repair.history import Start, Try, full_builds, furthest, last_success, leads
from wheelfarm_slave.repair.old_libraries import OldLibrary
from wheelfarm_slave.repair.propose import remedies

_LOOKED_UP = (Lack.HEADER, Lack.LIBRARY, Lack.PKG_CONFIG, Lack.CMAKE_PACKAGE, Lack.PROGRAM, Lack.SOFTWARE)
_NAMED_CHANGES = 4


def best_try(start: Start, history: Sequence[Try]) -> Try:
    """A success if there is one, then the fullest wheel, and else the failure that says most."""
    last = history[-1]
    if success := last_success(history):
        return _warn_of_lost_features(success, start, history)
    if last.ends_search and last.outcome.needs:
        return last
    if usable := [each for each in leads(history) if each.outcome.wheels]:
        fullest = max(usable, key=lambda each: _quality(each, start.features))
        return _warn_of_lost_features(fullest, start, history)
    if not last.ends_search:
        return _with_remaining_advice(furthest(leads(history)), history)
    # Report the earlier failure if a speculative try times out.
    if last.step.kind.is_speculative and last.outcome.reason is Reason.TIMEOUT:
        failure = furthest(leads(history))
        if diagnosis := failure.outcome.diagnosis:
            unfinished = f"A further try, with {describe(last.step.change) or 'less'}, ran out of time."
            return with_advice(failure, f"{diagnosis.advice} {unfinished}")
    return last


def _quality(tried: Try, features: Sequence[str]) -> tuple[int, ...]:
    outcome = tried.outcome
    kept = len(set(features) & set(tried.step.change.debian_packages))
    return outcome.binaries, -len(outcome.gaps), outcome.has_passed, kept, -tried.depth


def _warn_of_lost_features(tried: Try, start: Start, history: Sequence[Try]) -> Try:
    """One warning for each cause: a build that failed with a library, a library that is too old, or a gap."""
    outcome, change = tried.outcome, tried.step.change
    had = {*change.debian_packages, *outcome.inputs.debian_packages}
    sentences, gaps = [], outcome.gaps
    if (lost := [package for package in start.features if package not in had]) and full_builds(history):
        failure = furthest(full_builds(history)).outcome
        if failure.diagnosis and not failure.old_library:
            sentences.append(_without(", ".join(lost), failure.diagnosis.summary, "try another release"))
    for old in dict.fromkeys(filter(None, (each.outcome.old_library for each in history))):
        if old.package not in change.options.newer_libraries:
            remedy = f"use a target of {old.newer.suite}" if old.newer else "use an older release"
            sentences.append(_without(old.name, old.summary, remedy))
            gaps = tuple(gap for gap in gaps if library_name(old.package) not in gap.name.lower())
    warnings = [WheelWarning(WarningCode.ABSENT_FEATURE, each) for each in sentences]
    warnings += [*gap_warnings(gaps), *outcome.warnings]
    return replace(tried, outcome=replace(outcome, warnings=tuple(warnings)))


def _without(what: str, cause: str, remedy: str) -> str:
    return one_line(f"It was built without {what} ({cause.rstrip('.')}): if you need that, {remedy}.")


def _with_remaining_advice(tried: Try, history: Sequence[Try]) -> Try:
    """A rule's own advice is often what the slave has just tried."""
    outcome = tried.outcome
    if outcome.old_library and outcome.reason is Reason.LIBRARY_TOO_OLD:
        return with_advice(tried, _advice_on(outcome.old_library, history))
    finding = next((each for each in outcome.findings if each.diagnosis == outcome.diagnosis), None)
    # More memory is beyond what the slave can try.
    if finding is None or outcome.reason is Reason.OUT_OF_MEMORY:
        return tried
    changes = list(dict.fromkeys(filter(None, map(describe, _changes_tried_for(finding, history)))))
    if changes:
        in_vain = f"The farm already tried {'; '.join(changes[:_NAMED_CHANGES])}, and the build still fails."
        return with_advice(tried, f"{in_vain} Use another release, or patch this one in a recipe.")
    if finding.rule.lack in _LOOKED_UP and finding.subject:
        in_vain = f"The farm searched the target's Debian packages for {finding.subject}, but none helps."
        remedy = "If another apt archive has it, add that archive to the target."
        return with_advice(tried, f"{in_vain} {remedy} Otherwise use another release.")
    return tried


def _advice_on(old: OldLibrary, history: Sequence[Try]) -> str:
    """With why a newer copy in the wheel was no way out, if that was tried."""
    with_newer = [each for each in history if old.package in each.step.added.options.newer_libraries]
    if not with_newer:
        return old.advice
    failure = with_newer[-1].outcome.diagnosis
    return f"{old.advice} Bundling a newer one did not help. {failure.summary if failure else ''}".strip()


def _changes_tried_for(finding: Finding, history: Sequence[Try]) -> list[Recipe]:
    steps = [each.step for each in history]
    answers = [step.added for step in steps if step.cause and step.cause.key == finding.key]
    # A remedy may also have come with a learned recipe, for another finding, or as the last resort.
    advised = remedies(finding.rule.name)
    if finding.rule.reason in (Reason.INCOMPATIBLE_BUILD_TOOL, Reason.INVALID_WHEEL):
        advised.append(Recipe(period_tools=True))
    return answers + [change for change in advised if any(s.change | change == s.change for s in steps)]


def with_advice(tried: Try, advice: str) -> Try:
    assert tried.outcome.diagnosis
    diagnosis = replace(tried.outcome.diagnosis, advice=one_line(advice))
    return replace(tried, outcome=replace(tried.outcome, diagnosis=diagnosis))
