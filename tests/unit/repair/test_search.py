"""The search for a recipe, against builds that are plain functions from a recipe to a log."""

from dataclasses import replace
from pathlib import Path

import pytest

from wheelfarm_common.diagnosis.findings import explain, find
from wheelfarm_common.model.states import Reason
from wheelfarm_slave.repair.advice import with_remaining_advice
from wheelfarm_slave.repair.changes import Change
from wheelfarm_slave.repair.outcomes import LIMITS, BuiltWheel, Outcome, noticed
from wheelfarm_slave.repair.remedies import Repair, remedies
from wheelfarm_slave.repair.search import MAX_TRIES, Search, Start
from wheelfarm_slave.sandbox.limits import Exceeded

WHEELS = (BuiltWheel(Path("a.whl"), binaries=1),)
SYNTAX = "a.c:1:1: error: expected ';'"
TIMED_OUT = Outcome(diagnosis=LIMITS[Exceeded.TIME], is_final=True)
GAPS = (noticed("absent-extension", "", "a._fast"),)
WITH_GAPS = Outcome(WHEELS, gaps=GAPS)


def lacking(*headers):
    return "\n".join(f"a.c:1:1: fatal error: {header}.h: No such file or directory" for header in headers)


def search(build, learned=(), **known):
    """`build` takes the set of Debian packages. A header a.h is in both `a-first` and `a-second`."""
    tried = []

    def run(recipe):
        tried.append(recipe)
        result = build(set(recipe.debian_packages))
        if isinstance(result, Outcome):
            return result
        return Outcome(diagnosis=explain(find(result)), findings=find(result)) if result else Outcome(WHEELS)

    def propose(outcome):
        if outcome.gaps:
            yield Repair(Change(debian_packages=("filler",)), "A gap", is_for_gaps=True)
        for finding in outcome.findings:
            for rank in ("first", "second") if finding.rule.name == "missing-header" else ():
                yield Repair(Change(debian_packages=(f"{finding.subject[:-2]}-{rank}",)), "Missing", finding)

    searching = Search(
        Start(learned=Change(debian_packages=learned), **known), propose, lambda sentence: None
    )
    while searching.next_try is not None:
        searching.record(run(searching.next_try))
    return searching.best, tried


def test_a_candidate_that_does_not_help_is_dropped_for_the_next():
    step, tried = search(lambda packages: "" if "a-second" in packages else lacking("a"))
    assert (step.change.debian_packages, len(tried)) == (("a-second",), 3)


def test_a_candidate_with_the_wrong_header_of_that_name_is_backed_out_of():
    step, _ = search(lambda packages: SYNTAX if "a-first" in packages else "" if packages else lacking("a"))
    assert step.change == Change(debian_packages=("a-second",))


def test_several_packages_in_a_row_take_one_try_each():
    step, tried = search(lambda packages: lacking(*[x for x in "abc" if f"{x}-first" not in packages][:1]))
    assert (step.change.debian_packages, len(tried)) == (("a-first", "b-first", "c-first"), 4)


def test_a_package_that_only_silenced_a_harmless_error_is_not_kept():
    def build(packages):
        return "" if "a-first" in packages else lacking("a", *([] if "b-first" in packages else ["b"]))

    assert search(build)[0].change.debian_packages == ("a-first",)


def test_packages_that_were_missing_together_are_both_kept():
    step, _ = search(lambda packages: lacking(*[x for x in "ab" if f"{x}-first" not in packages]))
    assert set(step.change.debian_packages) == {"a-first", "b-first"}


def test_the_search_is_bounded():
    step, tried = search(lambda packages: lacking(f"h{len(packages)}"))
    assert (len(tried), step.outcome.diagnosis.reason) == (MAX_TRIES, Reason.MISSING_SYSTEM_PACKAGE)


def test_a_failure_is_that_of_the_try_that_got_furthest():
    step, tried = search(lambda packages: SYNTAX if packages else lacking("a"))
    assert (step.outcome.diagnosis.reason, step.change) == (Reason.COMPILE_ERROR, Change(("a-first",)))
    assert sum(recipe.period_tools for recipe in tried) == 1


def test_a_stale_recipe_does_not_colour_the_diagnosis():
    step, _ = search(
        lambda packages: SYNTAX if packages else "SyntaxError: invalid syntax", learned=("stale",)
    )
    assert (step.outcome.diagnosis.reason, step.change) == (Reason.UNSUPPORTED_PYTHON, Change())


def test_a_wheel_without_its_extension_beats_a_repair_that_breaks_the_build():
    findings = find(lacking("a"))
    fallback = Outcome((BuiltWheel(Path("pure.whl")),), explain(findings), findings)
    step, _ = search(lambda packages: SYNTAX if packages else fallback)
    assert (step.outcome, step.change) == (fallback, Change())


def test_waiting_keeps_what_was_learned_so_far():
    step, _ = search(lambda packages: Outcome(needs=("tool",), has_run=False) if packages else lacking("a"))
    assert (step.outcome.needs, step.change.debian_packages) == (("tool",), ("a-first",))


def search_with_native_tools(emulated):
    failure = Outcome(diagnosis=explain(find(SYNTAX)), findings=find(SYNTAX))
    searching, emulated_tries = Search(Start(), lambda outcome: (), lambda sentence: None), 0
    while (change := searching.next_try) is not None:
        emulated_tries += change.emulated_only
        searching.record(
            (emulated or failure) if change.emulated_only else replace(failure, used_native_tools=True)
        )
    return searching.best, emulated_tries


def test_a_build_that_passes_only_without_native_tools_remembers_that():
    step, emulated_tries = search_with_native_tools(Outcome(WHEELS))
    assert (step.change, step.outcome.is_success, emulated_tries) == (Change(emulated_only=True), True, 1)


@pytest.mark.parametrize("emulated", [None, Outcome(diagnosis=LIMITS[Exceeded.TIME], is_final=True)])
def test_an_emulated_try_that_does_no_better_is_made_once_and_changes_nothing(emulated):
    step, emulated_tries = search_with_native_tools(emulated)
    assert (step.change, step.outcome.diagnosis.reason, emulated_tries) == (Change(), Reason.COMPILE_ERROR, 1)


def test_old_tools_are_not_tried_where_a_recipe_forbids_them():
    _, tried = search(lambda packages: SYNTAX, period_tools_allowed=False)
    assert tried == [Change()]


def test_the_first_try_has_the_features_and_then_no_warning():
    step, tried = search(lambda packages: "", learned=("a-first",), features=("libwebp-dev",))
    assert (tried, step.outcome.warnings) == ([Change(("libwebp-dev", "a-first"))], ())


def test_only_the_feature_that_breaks_the_build_is_dropped_and_a_warning_names_it():
    def build(packages):
        return "src/avif.c:1:1: error: too old" if "libavif-dev" in packages else ""

    step, _ = search(build, features=("libwebp-dev", "libavif-dev"))
    assert step.change == Change(("libwebp-dev",))
    (warning,) = step.outcome.warnings
    assert "without libavif-dev, which" in warning and "does not compile" in warning


def test_all_features_are_dropped_if_the_failure_names_none():
    step, _ = search(lambda packages: SYNTAX if packages else "", features=("libwebp-dev", "libavif-dev"))
    assert step.change == Change()
    assert "without libwebp-dev, libavif-dev, which" in step.outcome.warnings[0]


@pytest.mark.parametrize("known", [{}, {"features": ("libwebp-dev",)}, {"learned": ("a-first",)}])
def test_a_try_on_the_off_chance_that_runs_out_of_time_does_not_hide_the_failure(known):
    results = iter([SYNTAX, TIMED_OUT])
    step, _ = search(lambda packages: next(results), period_tools_allowed=not known, **known)
    assert step.outcome.diagnosis.reason is Reason.COMPILE_ERROR
    assert "ran out of time" in step.outcome.diagnosis.advice


def test_a_build_that_runs_out_of_time_after_a_sure_repair_has_timed_out():
    step, _ = search(lambda packages: TIMED_OUT if packages else lacking("a"))
    assert step.outcome.diagnosis.reason is Reason.TIMEOUT


@pytest.mark.parametrize(
    ("repaired", "packages", "gaps"),
    [("", ("filler",), ()), (SYNTAX, (), GAPS), (WITH_GAPS, (), GAPS), (TIMED_OUT, (), GAPS)],
)
def test_a_wheel_with_a_gap_is_kept_unless_a_repair_gives_a_better_one(repaired, packages, gaps):
    step, _ = search(lambda packages: repaired if packages else WITH_GAPS)
    assert (step.change.debian_packages, step.outcome.wheels, step.outcome.gaps) == (packages, WHEELS, gaps)


def test_a_guess_that_gives_a_wheel_with_a_gap_has_helped():
    results = iter([SYNTAX, WITH_GAPS, WITH_GAPS])
    step, _ = search(lambda packages: next(results))
    assert (step.change, step.outcome) == (Change(period_tools=True), WITH_GAPS)


def test_a_gap_is_no_reason_to_build_again_with_less():
    _, tried = search(lambda packages: WITH_GAPS, learned=("a-first",), features=("libwebp-dev",))
    assert len(tried) == 2


def test_the_advice_names_the_repairs_that_did_not_help_and_does_not_ask_for_them():
    step, _ = search(lambda packages: lacking("a"))
    assert step.outcome.diagnosis.advice.startswith(
        "The farm already tried Debian's a-first; Debian's a-second,"
    )
    assert "debian_packages" not in step.outcome.diagnosis.advice


def test_the_advice_says_when_debian_was_searched_in_vain():
    step, _ = search(lambda packages: "/usr/bin/ld: cannot find -lfrob: No such file or directory")
    assert "searched the target's Debian packages for frob" in step.outcome.diagnosis.advice


def test_a_rules_advice_stays_until_some_try_has_followed_it():
    findings = find("ld: b.o:(.bss+0x0): multiple definition of `count'; a.o:(.bss+0x0): first defined here")
    outcome = Outcome(diagnosis=explain(findings), findings=findings)
    assert "Add -fcommon" in with_remaining_advice(outcome, [], [Change()]).diagnosis.advice
    learned = remedies()[findings[0].rule.name][0] + Change(debian_packages=("other",))
    advice = with_remaining_advice(outcome, [], [learned]).diagnosis.advice
    assert advice.startswith("The farm already tried CFLAGS=-fcommon")
