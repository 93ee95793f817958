"""Which try comes next, as a pure function of those before it.

The search goes depth first. It builds on each repair that helped, and goes back where that leads nowhere.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason
from wheelfarm_slave.debian.names import library_name
from wheelfarm_slave.repair.changes import describe, with_change, without_packages
from wheelfarm_slave.repair.history import Kind, Start, Step, Try, full_builds, furthest, last_success, leads
from wheelfarm_slave.repair.outcomes import Outcome
from wheelfarm_slave.repair.propose import Repair

MAX_TRIES = 20
MAX_GUESSES = 6
_LONGEST_TRY_TO_REPEAT = 600
"""Seconds. A longer build is not run again only to learn whether a package can go."""
_LEAST_ALLOWANCE = 60
"""Seconds for speculative tries. The first try may have stopped at once, for want of a library."""
_EMULATION_SLOWDOWN = 4

_UNEXPLAINED = (Reason.COMPILE_ERROR, Reason.IMPORT_ERROR, Reason.UNKNOWN)
_MAY_BE_THE_WRONG_CANDIDATE = (*_UNEXPLAINED, Reason.INCOMPATIBLE_BUILD_TOOL)
_OLDER_TOOLS_MAY_HELP = (*_MAY_BE_THE_WRONG_CANDIDATE, Reason.METADATA_MISMATCH, Reason.INVALID_WHEEL)
# A native tool that gives its own machine away makes a build choose code for a PC.
_EMULATION_MAY_HELP = (*_UNEXPLAINED, Reason.UNSUPPORTED_ARCHITECTURE, Reason.INVALID_WHEEL)
_FEWER_FEATURES_MAY_HELP = (
    *_UNEXPLAINED,
    *(Reason.MISSING_SYSTEM_PACKAGE, Reason.LIBRARY_TOO_OLD),
    *(Reason.UNSUPPORTED_ARCHITECTURE, Reason.OUT_OF_MEMORY),
)
# Build requirements that write C code, or bring headers.
_CODE_GENERATORS = ("cython", "cffi", "swig", "numpy", "pybind11", "nanobind", "pythran", "sip", "mypy")
_GENERATED = re.compile("|".join((*_CODE_GENERATORS, "__pyx", "npy_")), re.IGNORECASE)
_PLACE_IN_SOURCE = re.compile(r"\S+\.(?:[ch](?:pp|xx)?|cc):\d+:")

Propose = Callable[[Outcome], Iterable[Repair]]


def next_try(start: Start, history: Sequence[Try], propose: Propose) -> Step | None:
    """None when the search is over. `propose` gives the repairs for an outcome, most promising first."""
    if not history:
        return first_step(start)
    if len(history) >= MAX_TRIES:
        return None
    steps: Iterable[Step]
    if success := last_success(history):
        steps = _without_doubtful_packages(success, history)
    elif history[-1].ends_search:
        return None
    else:
        steps = itertools.chain(
            _repairs(history, propose),
            _with_older_tools(start, history),
            _fresh_starts(start, history),
            _emulated(history),
        )
    tried = [each.step.change for each in history]
    return next((x for x in steps if x.change not in tried and _is_affordable(x, history)), None)


def _is_affordable(step: Step, history: Sequence[Try]) -> bool:
    """Speculative tries that lead nowhere may together take half as long as the longest of the others."""
    if not step.kind.is_speculative or step.parent is None:
        return True
    wasted = [each for each in history if each.step.kind.is_speculative and not each.has_helped]
    longest = max(each.outcome.seconds for each in history if each not in wasted)
    seconds = sum(each.outcome.seconds for each in wasted)
    # The compiler cache makes a repeated try short, unless it has other compilers.
    if step.kind is Kind.EMULATED and step.parent.outcome.reason in _UNEXPLAINED:
        seconds += _EMULATION_SLOWDOWN * step.parent.outcome.seconds
    return seconds < max(_LEAST_ALLOWANCE, longest / 2)


def first_step(start: Start) -> Step:
    """With all that is known."""
    change = with_change(_full_build(start), start.learned)
    if start.learned:
        sentence = f"An earlier build needed {describe(start.learned)}. Trying that first."
        return Step(Kind.FIRST, change, sentence)
    return Step(Kind.FIRST, change)


def _full_build(start: Start) -> Recipe:
    return start.needs | Recipe(debian_packages=start.features)


def _step_from(parent: Try, repair: Repair) -> Step:
    sentence = f"{repair.why.rstrip('.')}. Trying with {describe(repair.change)}."
    change = with_change(parent.step.change, repair.change)
    return Step(repair.kind, change, sentence, parent, repair.change, repair.cause)


def _repairs(history: Sequence[Try], propose: Propose) -> Iterator[Step]:
    """Those of the latest lead first."""
    for lead in reversed(leads(history)):
        children = [each for each in history if each.step.parent is lead]
        if any(map(_settles_parent, children)):
            continue
        answered = [each.step.cause for each in children if each.step.kind is Kind.REMEDY and each.has_helped]
        for repair in propose(lead.outcome):
            # After a dead end, only another answer to the same finding can lead somewhere new.
            if (not answered or repair.cause in answered) and _has_a_chance(repair, lead, history):
                yield _step_from(lead, repair)


def _has_a_chance(repair: Repair, lead: Try, history: Sequence[Try]) -> bool:
    if repair.kind is Kind.GUESS:
        # A build that fails without a library asks for it again, as python-gammu's does.
        if lead.step.kind is Kind.WITHOUT_FEATURES and repair.change.debian_packages:
            return False
        return sum(each.step.kind is Kind.GUESS for each in history) < MAX_GUESSES
    in_vain = [each.step for each in history if not each.has_helped and each.step.added == repair.change]
    return not any(step.cause and repair.cause and step.cause.key == repair.cause.key for step in in_vain)


def _settles_parent(tried: Try) -> bool:
    """Whether it was so plainly the right step that its parent's other repairs are not worth a try."""
    if tried.step.kind is Kind.FOR_GAPS:
        return bool(tried.outcome.wheels)
    is_followed = tried.step.kind is Kind.REMEDY and tried.has_helped
    return is_followed and tried.outcome.reason not in _MAY_BE_THE_WRONG_CANDIDATE


def _with_older_tools(start: Start, history: Sequence[Try]) -> Iterator[Step]:
    """Once, and only for a failure that a build requirement can cause."""
    if not start.period_tools_allowed or any(each.step.kind is Kind.OLDER_TOOLS for each in history):
        return
    lead = furthest(leads(history))
    if not lead.outcome.wheels and _older_tools_may_help(lead.outcome):
        yield _step_from(lead, Repair(Kind.OLDER_TOOLS, Recipe(period_tools=True), "No other repair is left"))


def _older_tools_may_help(outcome: Outcome) -> bool:
    if outcome.reason is Reason.MISSING_BUILD_REQUIREMENT:
        # They can settle a conflict among the requirements, but supply nothing that a script asks for.
        return not outcome.has_run
    lack = outcome.findings[0].rule.lack if outcome.findings else None
    # An undeclared name is a library's, unless the error points at a generator of code.
    if lack is Lack.DECLARATION and not _GENERATED.search(" ".join(outcome.findings[0].evidence)):
        return False
    if outcome.reason is Reason.COMPILE_ERROR or lack is Lack.SYMBOL:
        return any(name in _CODE_GENERATORS for name in outcome.inputs.build_requirements)
    return outcome.reason in _OLDER_TOOLS_MAY_HELP


def _emulated(history: Sequence[Try]) -> Iterator[Step]:
    """When all else has failed, the furthest try once more, without native tools."""
    if any(each.step.kind is Kind.EMULATED for each in history):
        return
    # With a wheel at hand, so slow a try is worth it only for an extension that failed inexplicably.
    lead = furthest([each for each in leads(history) if each.outcome.wheels] or leads(history))
    outcome = lead.outcome
    if outcome.inputs.native_tools and outcome.reason in _EMULATION_MAY_HELP and not _is_the_codes(outcome):
        change = Recipe(options=BuildOptions(native_tools=False))
        yield _step_from(lead, Repair(Kind.EMULATED, change, "The native tools may be at fault"))


def _is_the_codes(outcome: Outcome) -> bool:
    """Whether the compiler or the loader has said just what is wrong with the code."""
    if outcome.reason not in (Reason.COMPILE_ERROR, Reason.IMPORT_ERROR) or not outcome.findings:
        return False
    first = outcome.findings[0]
    if first.rule.name == "compile-error":
        # The cross compilers treat a line of C as the target's do. Rust and the linker are less sure.
        return bool(_PLACE_IN_SOURCE.match(first.evidence[0]))
    return first.rule.name != "abandoned-extension"


def _fresh_starts(start: Start, history: Sequence[Try]) -> Iterator[Step]:
    """Without what was learned, then without the features that the failure names, and then without any."""
    # Keep a wheel that loads but lacks features. Removing Debian packages could not add them.
    if any(lead.outcome.has_passed for lead in leads(history)):
        return
    full = _full_build(start)
    yield Step(Kind.WITHOUT_LEARNED, full, "What the earlier build needed does not help. Trying without it.")
    failure = furthest(full_builds(history)).outcome
    if failure.reason not in _FEWER_FEATURES_MAY_HELP:
        return
    choices = [_blamed(start.features, failure)]
    if not failure.old_library:
        choices.append(sorted(start.features))
    for dropped in choices:
        sentence = f"The full build fails. Trying without {', '.join(dropped)}."
        yield Step(Kind.WITHOUT_FEATURES, without_packages(full, dropped), sentence)


def _blamed(packages: Sequence[str], failure: Outcome) -> list[str]:
    """Those whose library the failure names."""
    lines = [line for finding in failure.findings for line in finding.evidence[:1]]
    evidence = " ".join([*lines, *(failure.diagnosis.evidence if failure.diagnosis else ())]).lower()
    return sorted(each for each in packages if len(name := library_name(each)) > 2 and name in evidence)


def _without_doubtful_packages(success: Try, history: Sequence[Try]) -> Iterator[Step]:
    """One try for each package that the same wheel may be built without."""
    if success.outcome.seconds >= _LONGEST_TRY_TO_REPEAT:
        return
    checked = sum(each.step.kind is Kind.WITHOUT_DOUBTFUL for each in history)
    for package in _doubtful_packages(success)[checked:]:
        sentence = f"Debian's {package} may not be needed. Trying without it."
        yield Step(Kind.WITHOUT_DOUBTFUL, without_packages(success.step.change, [package]), sentence, success)


def _doubtful_packages(tried: Try) -> tuple[str, ...]:
    """Of those that repairs added on the way here. One is proven if it alone took the build further."""
    step, after = tried.step, tried.outcome
    if step.parent is None:
        return ()
    earlier, added = _doubtful_packages(step.parent), step.added.debian_packages
    have_run = after.has_run and step.parent.outcome.has_run
    went_further = after.has_passed or tried.has_new_findings or not have_run
    is_one_of_many = step.kind is Kind.GUESS and len(added) > 1
    if step.kind is Kind.FOR_GAPS or (went_further and not is_one_of_many):
        return earlier
    return earlier + added
