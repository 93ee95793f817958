"""The search for a recipe, against builds that are plain functions from a recipe to a log."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from wheelfarm_common.diagnosis.findings import explain, find
from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason
from wheelfarm_slave.building.attempt import Inputs
from wheelfarm_slave.repair.conclusion import best_try
from wheelfarm_slave.repair.gaps import Gap, GapKind
from wheelfarm_slave.repair.history import Kind, Start, Try
from wheelfarm_slave.repair.next_try import MAX_TRIES, next_try
from wheelfarm_slave.repair.old_libraries import OldLibrary
from wheelfarm_slave.repair.outcomes import BuiltWheel, Outcome, diagnose_limit
from wheelfarm_slave.repair.propose import Repair, remedies
from wheelfarm_slave.sandbox.limits import Exceeded

WHEELS = (BuiltWheel(Path("a.whl"), binaries=1),)
SYNTAX = "a.c:1:1: error: expected ';'"
UNLINKED = "ld: a.o: undefined reference to `b'"
TIMED_OUT = Outcome(diagnosis=diagnose_limit(Exceeded.TIME, 0), is_final=True)
GAPS = (Gap(GapKind.EXTENSION, "a._fast"),)
WITH_GAPS = Outcome(WHEELS, gaps=GAPS)


def lacking(*headers):
    return "\n".join(f"a.c:1:1: fatal error: {header}.h: No such file or directory" for header in headers)


def failure(log, tool="setuptools", native_tools=(), **fields):
    inputs = Inputs(build_requirements={tool: "1"}, native_tools=native_tools)
    return Outcome(diagnosis=explain(find(log)), findings=find(log), inputs=inputs, **fields)


def propose(outcome):
    """A header a.h is in both `a-first` and `a-second`."""
    if outcome.gaps:
        yield Repair(Kind.FOR_GAPS, Recipe(("filler",)), "A gap")
    for finding in outcome.findings:
        for rank in ("first", "second") if finding.rule.name == "missing-header" else ():
            yield Repair(Kind.REMEDY, Recipe((f"{finding.subject[:-2]}-{rank}",)), "Missing", finding)


def run_search(start, outcome_of):
    """The change and the outcome to report, and each change that was tried."""
    history = []
    while step := next_try(start, history, propose):
        assert next_try(start, history, propose) == step
        history.append(Try(step, outcome_of(step.change)))
    best = best_try(start, history)
    return SimpleNamespace(change=best.step.change, outcome=best.outcome), [x.step.change for x in history]


def search(build, learned=(), **known):
    """`build` takes the set of Debian packages, and gives an outcome or a log. No log is a success."""

    def outcome_of(change):
        result = build(set(change.debian_packages))
        if isinstance(result, Outcome):
            return result
        return failure(result, tool="cython") if result else Outcome(WHEELS)

    return run_search(Start(learned=Recipe(learned), **known), outcome_of)


def test_a_candidate_that_does_not_help_is_dropped_for_the_next():
    step, tried = search(lambda packages: "" if "a-second" in packages else lacking("a"))
    assert (step.change.debian_packages, len(tried)) == (("a-second",), 3)


def test_a_candidate_with_the_wrong_header_of_that_name_is_backed_out_of():
    step, _ = search(lambda packages: SYNTAX if "a-first" in packages else "" if packages else lacking("a"))
    assert step.change == Recipe(debian_packages=("a-second",))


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
    assert (step.outcome.diagnosis.reason, step.change) == (Reason.COMPILE_ERROR, Recipe(("a-first",)))
    assert sum(recipe.period_tools for recipe in tried) == 1


def test_a_stale_recipe_does_not_colour_the_diagnosis():
    step, _ = search(
        lambda packages: SYNTAX if packages else "SyntaxError: invalid syntax", learned=("stale",)
    )
    assert (step.outcome.diagnosis.reason, step.change) == (Reason.UNSUPPORTED_PYTHON, Recipe())


def test_a_wheel_without_its_extension_beats_a_repair_that_breaks_the_build():
    findings = find(lacking("a"))
    fallback = Outcome((BuiltWheel(Path("pure.whl")),), explain(findings), findings)
    step, _ = search(lambda packages: SYNTAX if packages else fallback)
    assert (step.outcome, step.change) == (fallback, Recipe())


def test_waiting_keeps_what_was_learned_so_far():
    step, _ = search(lambda packages: Outcome(needs=("tool",), has_run=False) if packages else lacking("a"))
    assert (step.outcome.needs, step.change.debian_packages) == (("tool",), ("a-first",))


def search_with_native_tools(emulated):
    def outcome_of(change):
        if change.options.native_tools is False:
            return emulated or failure(UNLINKED)
        return failure(UNLINKED, native_tools=("gcc",))

    step, tried = run_search(Start(), outcome_of)
    return step, sum(change.options.native_tools is False for change in tried)


def test_a_build_that_passes_only_without_native_tools_remembers_that():
    step, emulated_tries = search_with_native_tools(Outcome(WHEELS))
    assert (step.change, step.outcome.is_success, emulated_tries) == (
        Recipe(options=BuildOptions(native_tools=False)),
        True,
        1,
    )


@pytest.mark.parametrize("emulated", [None, TIMED_OUT])
def test_an_emulated_try_that_does_no_better_is_made_once_and_changes_nothing(emulated):
    step, emulated_tries = search_with_native_tools(emulated)
    assert (step.change, step.outcome.diagnosis.reason, emulated_tries) == (Recipe(), Reason.COMPILE_ERROR, 1)


def test_old_tools_are_not_tried_where_a_recipe_forbids_them():
    _, tried = search(lambda packages: SYNTAX, period_tools_allowed=False)
    assert tried == [Recipe()]


def test_the_first_try_has_the_features_and_then_no_warning():
    step, tried = search(lambda packages: "", learned=("a-first",), features=("libwebp-dev",))
    assert (tried, step.outcome.warnings) == ([Recipe(("libwebp-dev", "a-first"))], ())


def test_only_the_feature_that_breaks_the_build_is_dropped_and_a_warning_names_it():
    def build(packages):
        return "src/avif.c:1:1: error: too old" if "libavif-dev" in packages else ""

    step, _ = search(build, features=("libwebp-dev", "libavif-dev"))
    assert step.change == Recipe(("libwebp-dev",))
    (warning,) = step.outcome.warnings
    assert "without libavif-dev (" in warning and "does not compile" in warning


def test_all_features_are_dropped_if_the_failure_names_none():
    step, _ = search(lambda packages: SYNTAX if packages else "", features=("libwebp-dev", "libavif-dev"))
    assert step.change == Recipe()
    assert "without libwebp-dev, libavif-dev (" in step.outcome.warnings[0]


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
    assert (step.change, step.outcome.gaps) == (Recipe(period_tools=True), GAPS)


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
    outcome = failure("ld: b.o:(.bss+0x0): multiple definition of `count'; a.o: first defined here")
    assert "Add -fcommon" in run_search(Start(), lambda _: outcome)[0].outcome.diagnosis.advice
    learned = remedies("common-symbols")[0] | Recipe(("other",))
    advice = run_search(Start(learned=learned), lambda _: outcome)[0].outcome.diagnosis.advice
    assert advice.startswith("The farm already tried CFLAGS=-fcommon")


def test_a_build_that_needs_more_memory_keeps_that_advice_after_a_try_with_one_job():
    outcome = failure("cc1plus: out of memory allocating 65536 bytes")
    learned = remedies("out-of-memory")[0]
    step, _ = run_search(Start(learned=learned), lambda _: outcome)
    assert "a slave with more memory" in step.outcome.diagnosis.advice


@pytest.mark.parametrize(
    "log",
    [
        "urllib.error.URLError: <urlopen error [Errno -3] Temporary failure in name resolution>",
        "SyntaxError: Missing parentheses in call to 'print'",
        "FileNotFoundError: [Errno 2] No such file or directory: 'docs/webp.md'",
        "ModuleNotFoundError: No module named 'stranger'",
        "RuntimeError: this package is deprecated, use other instead",
    ],
)
def test_a_failure_that_no_tool_and_no_library_can_cause_takes_one_try(log):
    outcome = failure(log, native_tools=("gcc",), tool="cython")
    assert len(run_search(Start(features=("libwebp-dev",)), lambda _: outcome)[1]) == 1


@pytest.mark.parametrize(
    ("log", "requirement", "tries"),
    [
        ("a.cpp:7:9: error: 'class cam::Camera' has no member named 'focus'", "pybind11", 1),
        ("a.cpp:7:9: error: 'module_local' is not a member of 'pybind11'", "pybind11", 2),
        (SYNTAX, "setuptools", 1),
        (SYNTAX, "cython", 2),
        (UNLINKED, "cython", 3),
        ("ImportError: a.so: undefined symbol: cam_focus", "setuptools", 1),
        ("ImportError: a.so: undefined symbol: cam_focus", "cython", 2),
    ],
)
def test_older_tools_and_emulation_are_tried_only_where_they_have_a_chance(log, requirement, tries):
    outcome = failure(log, native_tools=("gcc",), tool=requirement)
    assert len(run_search(Start(), lambda _: outcome)[1]) == tries


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        (2, 2, ["a", "b", "c", "older", "emulated"]),
        (600, 60, ["a", "b", "c", "older"]),
        (600, 160, ["a", "b"]),
    ],
)
def test_speculative_tries_stop_at_half_the_time_of_a_long_build(first, later, expected):
    def guess(_):
        return (Repair(Kind.GUESS, Recipe((f"lib{name}",)), name) for name in "abc")

    history = []
    while step := next_try(Start(), history, guess):
        outcome = failure("OSError: broken", native_tools=("gcc",), seconds=later if history else first)
        history.append(Try(step, outcome))
    names = {Kind.OLDER_TOOLS: "older", Kind.EMULATED: "emulated"}
    assert [names.get(each.step.kind, each.step.sentence[0]) for each in history[1:]] == expected


def test_no_package_is_guessed_for_a_build_that_fails_without_its_library():
    def guess(outcome):
        if outcome.reason is Reason.UNKNOWN:
            yield Repair(Kind.GUESS, Recipe(("phone",)), "It names a package")
            yield Repair(Kind.GUESS, Recipe(environment={"USE_BUNDLED": "1"}), "It offers a switch")

    start, history = Start(features=("libphone-dev",), period_tools_allowed=False), []
    while step := next_try(start, history, guess):
        history.append(Try(step, failure(SYNTAX if step.change.debian_packages else "OSError: no phone")))
    assert [each.step.change for each in history[1:]] == [Recipe(), Recipe(environment={"USE_BUNDLED": "1"})]


def test_a_feature_that_is_left_out_for_its_old_library_is_warned_of_with_that_cause():
    old = OldLibrary("libavif-dev", "0.11", "It needs libavif 1.", "Use trixie.", ("avif.c: error",))
    too_old = Outcome(diagnosis=old.finding.diagnosis, findings=(old.finding,), old_library=old)
    gaps = (Gap(GapKind.LIBRARY, "avif"), Gap(GapKind.EXTENSION, "a._avif"), *GAPS)
    step, _ = search(
        lambda x: too_old if "libavif-dev" in x else Outcome(WHEELS, gaps=gaps), features=("libavif-dev",)
    )
    cause, other = step.outcome.warnings
    assert (
        cause == "It was built without libavif (It needs libavif 1): if you need that, use an older release."
    )
    assert "has the compiled a._fast, and" in other
