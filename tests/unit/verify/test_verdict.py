"""From observations to a verdict, with no sandbox."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

import pytest

from wheelfarm_common.model.states import Reason
from wheelfarm_common.wheels.survey import Survey
from wheelfarm_slave.verify.facts import Evidence, comes_from, facts_about
from wheelfarm_slave.verify.installation import Dependencies
from wheelfarm_slave.verify.observations import Ending, Kind, Observation, Step
from wheelfarm_slave.verify.verdict import RULES, Outcome, decide, rule_on
from wheelfarm_slave.wheel_edit.binaries import Binary

LOADED = Observation(Ending.LOADED)
MAIN, INNER = Step(Kind.IMPORT, "gadget"), Step(Kind.EXPLORE, "gadget.core")
DEEP, BESIDE = Step(Kind.EXPLORE, "gadget.backends.one"), Step(Kind.IMPORT, "board")
SCRIPT = Step(Kind.SCRIPT, "gadget.cli:main")
LINK, EXTENSION = Step(Kind.LINK, "gadget/fast.so"), Step(Kind.EXTENSION, "gadget.fast")
FAST = Binary(PurePosixPath("gadget/fast.so"), (), (), 65536, False, "gadget.fast")
MANY = {Step(Kind.EXPLORE, f"gadget.part{number}"): LOADED for number in range(20)}


def raised(name, message="", **fields):
    return Observation(Ending.RAISED, (name,), message, **{"culprit": "gadget/__init__.py"} | fields)


def lacks(module, **fields):
    return raised("ModuleNotFoundError", f"No module named {module!r}", missing_module=module, **fields)


def evidence(seen, *, pc=None, absent=(), optional=(), imported=(), **surveyed):
    files = frozenset({"gadget/__init__.py", "gadget/core.py", "gadget/fast.so", "board.py"})
    survey = Survey(files, ["gadget", "board"], scripts={SCRIPT.subject: "gadget"}, imported=set(imported))
    survey = replace(survey, **surveyed)
    dependencies = Dependencies(frozenset(optional), frozenset(absent), frozenset(absent))
    on_pc = pc and Evidence("gadget", survey, {MAIN: LOADED} | pc)
    return Evidence("gadget", survey, {MAIN: LOADED} | seen, dependencies, on_pc=on_pc)


def codes(found, binaries=(), **options):
    verdict = decide(found, binaries, **options)
    return "unusable" if verdict.is_unusable else " ".join(warning.code for warning in verdict.warnings)


NO_LIBRARY = raised("OSError", missing_libraries=("libvendor.so.1",))
OWN_REQUEST = replace(NO_LIBRARY, library_askers=(("libvendor.so.1", "gadget/core.py"),))
CRASH = Observation(Ending.CRASHED, message="the interpreter crashed with SIGBUS")
SLOW = Observation(Ending.TIMED_OUT)
OUTDATED = raised("AttributeError", "module 'platform' has no attribute 'linux_distribution'")
NOT_A_PI = raised("RuntimeError", "This module can only be run on a Raspberry Pi!")
OLD_NUMPY = raised("ValueError", "numpy.dtype size changed, may indicate binary incompatibility.")
REFUSAL = raised("ImportError", "Not for this system", is_deliberate=True)

# The step, what was seen, the rest of the evidence, the rule that decides, and the result.
CASES = [
    (INNER, Observation(Ending.INSIDE_FAILURE), {}, "inside-failed-package", ""),
    (INNER, Observation(Ending.NOT_REACHED), {}, "out-of-time", "not-checked"),
    (MAIN, lacks("numpy"), {"absent": ["numpy"]}, "unbuilt-dependency", ""),
    (MAIN, lacks("wires"), {"absent": ["cable-kit"]}, "unbuilt-dependency", ""),
    (MAIN, lacks("distutils"), {"absent": ["setuptools"]}, "unbuilt-dependency", ""),
    (MAIN, lacks("gadget.sip"), {"absent": ["gadget-sip"]}, "unbuilt-dependency", ""),
    (MAIN, raised("TypeError", beside_stand_ins=True), {}, "beside-stand-ins", ""),
    (MAIN, lacks("numpy"), {"absent": ["numpy"], "pc": {MAIN: OUTDATED}}, "unexplained", "import-fails"),
    (MAIN, lacks("numpy"), {"absent": ["numpy"], "pc": {MAIN: lacks("gadget.a")}}, "hole", "missing-module"),
    (DEEP, OUTDATED, {"more": MANY}, "remote-corner", ""),
    (DEEP, CRASH, {"more": MANY}, "unexplained", "import-fails"),
    (DEEP, SLOW, {"more": MANY}, "slow", "not-checked"),
    (DEEP, SLOW, {"more": MANY, "pc": {DEEP: SLOW}}, "remote-as-on-pc", ""),
    (MAIN, replace(OUTDATED, beside_stand_ins=True), {}, "unexplained", "import-fails"),
    (EXTENSION, OLD_NUMPY, {}, "built-for-numpy-1", "needs-numpy-1"),
    (
        MAIN,
        lacks("numpy"),
        {"absent": ["numpy"], "pc": {MAIN: OLD_NUMPY}},
        "built-for-numpy-1",
        "needs-numpy-1",
    ),
    (DEEP, OUTDATED, {}, "unexplained", "import-fails"),
    (INNER, OUTDATED, {"more": MANY}, "unexplained", "import-fails"),
    (DEEP, OUTDATED, {"more": MANY, "pc": {DEEP: LOADED}}, "gap", "import-fails"),
    (DEEP, lacks("gadget.a"), {"more": MANY, "pc": {DEEP: lacks("gadget.a")}}, "remote-as-on-pc", ""),
    (DEEP, lacks("gadget.a"), {"more": MANY}, "hole", "missing-module"),
    (LINK, Observation(Ending.RAISED, message="undefined symbol: a"), {}, "unlinkable", "unusable"),
    (EXTENSION, CRASH, {}, "crashing-extension", "unusable"),
    (MAIN, CRASH, {}, "unexplained", "import-fails"),
    (EXTENSION, raised("ImportError", is_from_loader=True, culprit=""), {}, "refused-by-loader", "unusable"),
    (
        MAIN,
        raised("ImportError", is_from_loader=True, culprit="other/a.so"),
        {},
        "unexplained",
        "import-fails",
    ),
    (EXTENSION, raised("SystemError", "bad call flags", culprit=""), {}, "misbuilt-extension", "unusable"),
    (MAIN, lacks("gadget._core"), {"optional": ["pytest-gadget"]}, "hole", "unusable"),
    (INNER, lacks("gadget._core"), {"absent": ["pytest-gadget"]}, "hole", "missing-module"),
    (MAIN, raised("SyntaxError"), {}, "other-python", "unusable"),
    (
        MAIN,
        raised("OSError", "libiio version 1.x required, found version 0"),
        {},
        "library-too-old",
        "unusable",
    ),
    (MAIN, raised("OSError", resource="/dev/i2c-1"), {"pc": {MAIN: LOADED}}, "hardware", ""),
    (MAIN, raised("OSError", resource="gadget/table.json"), {}, "unexplained", "import-fails"),
    (MAIN, SLOW, {}, "slow", "not-checked"),
    (MAIN, NOT_A_PI, {"pc": {MAIN: LOADED}}, "gap", "import-fails"),
    (INNER, lacks("turbo"), {"pc": {INNER: LOADED}}, "gap", "import-fails"),
    (MAIN, raised("KeyError", resource="$DISPLAY"), {}, "surroundings", ""),
    (MAIN, NOT_A_PI, {"pc": {MAIN: NOT_A_PI}}, "asks-for-hardware", ""),
    (MAIN, OUTDATED, {"pc": {MAIN: OUTDATED}}, "unexplained", "import-fails"),
    (MAIN, raised("RuntimeError", "No board, device or platform"), {}, "unexplained", "import-fails"),
    (
        INNER,
        raised("Unready", "settings are not configured", is_deliberate=True),
        {},
        "asks-for-settings",
        "",
    ),
    (SCRIPT, lacks("click"), {"optional": ["click"]}, "extra", ""),
    (SCRIPT, lacks("click"), {}, "undeclared-module", "script-fails"),
    (SCRIPT, raised("AttributeError"), {}, "unexplained", "script-fails"),
    (INNER, lacks("pycurl"), {}, "plug-in", ""),
    (INNER, lacks("PIL"), {"namesake_modules": [INNER.subject]}, "undeclared-module", "missing-module"),
    (INNER, lacks("PIL"), {"empty_packages": ["gadget"]}, "undeclared-module", "missing-module"),
    (INNER, lacks("PIL"), {"empty_packages": ["gadget"], "more": MANY}, "plug-in", ""),
    (INNER, lacks("winreg"), {}, "optional-part-of-python", ""),
    (INNER, raised("AttributeError", "module 'ctypes' has no attribute 'windll'"), {}, "for-windows", ""),
    (MAIN, NO_LIBRARY, {}, "no-library", "missing-library"),
    (INNER, OWN_REQUEST, {}, "no-library", "missing-library"),
    (INNER, NO_LIBRARY, {}, "optional-library", ""),
    (INNER, raised("ValueError", "Namespace Gtk not available"), {}, "optional-typelib", ""),
    (MAIN, raised("ValueError", "Namespace Gtk not available"), {}, "unexplained", "import-fails"),
    (BESIDE, REFUSAL, {}, "declines", ""),
    (MAIN, REFUSAL, {}, "unexplained", "import-fails"),
    (INNER, raised("RuntimeError", is_deliberate=True), {}, "unexplained", "import-fails"),
    (INNER, lacks("distutils"), {"absent": ["cable-kit"]}, "removed-module", "missing-module"),
    (MAIN, raised("ImportError", lacking_from="collections"), {}, "removed-name", "unusable"),
    (INNER, raised("ImportError", lacking_from="collections"), {}, "removed-name", "import-fails"),
    (
        BESIDE,
        lacks("RPi"),
        {"absent": ["sysv-ipc"], "imported": ["sysv_ipc"]},
        "undeclared-module",
        "missing-module",
    ),
]


@pytest.mark.parametrize(("step", "seen", "rest", "rule", "result"), CASES, ids=[case[3] for case in CASES])
def test_the_first_rule_that_fits_decides(step, seen, rest, rule, result):
    rest = dict(rest)
    compiled = {LINK: LOADED, EXTENSION: lacks("wires")} if step in (LINK, EXTENSION) else {}
    found = evidence(rest.pop("more", {}) | compiled | {step: seen}, **rest)
    assert (rule_on(step, found).rule.name, codes(found, [FAST] if compiled else [])) == (rule, result)


def test_every_rule_has_a_case_and_every_excuse_a_real_release():
    assert {rule.name for rule in RULES} == {case[3] for case in CASES}
    for rule in RULES:
        assert {*rule.when, *rule.when_any, *rule.unless} <= facts_about(MAIN, evidence({})).keys(), rule.name
        if rule.outcome in (Outcome.EXCUSED, Outcome.UNTRIED):
            assert re.match(r"[\w.-]+ \d+\.\d", rule.example), rule.name


def test_a_hole_in_the_main_module_is_named():
    diagnosis = decide(evidence({MAIN: lacks("gadget._core")}), ()).diagnosis
    assert (diagnosis.reason, diagnosis.subject) == (Reason.IMPORT_ERROR, "gadget._core")


def test_an_import_that_works_excuses_a_symbol_that_the_linker_missed():
    assert codes(evidence({LINK: Observation(Ending.RAISED), EXTENSION: LOADED}), [FAST]) == ""


def test_another_builders_wheel_is_unusable_only_if_no_extension_loads():
    unlinked = {LINK: Observation(Ending.RAISED), EXTENSION: raised("ImportError", is_from_loader=True)}
    assert codes(evidence(unlinked), [FAST], is_ours=False) == "unusable"
    other = replace(FAST, path=PurePosixPath("gadget/other.so"), module="gadget.other")
    assert codes(evidence(unlinked), [FAST, other], is_ours=False) == "unloadable-binary"


def test_one_cause_gives_one_warning_with_the_advice_of_the_diagnosis_rules():
    (warning,) = decide(evidence({DEEP: OUTDATED, INNER: OUTDATED}), ()).warnings
    assert warning.startswith("gadget.core (with 1 other part) can't be loaded")
    assert "linux_distribution'): install a release that supports this device's Python" in warning


def test_a_warning_is_one_sentence_that_ends_with_what_to_do():
    (warning,) = decide(evidence({MAIN: CRASH}), ()).warnings
    assert warning.endswith(
        "SIGBUS): install another release, use a 64-bit system, or report it to the project."
    )


@pytest.mark.parametrize(
    ("module", "project", "expected"),
    [
        *[("yaml", "pyyaml", True), ("RPi", "rpi-gpio", True), ("_cffi_backend", "cffi", True)],
        *[("PIL", "pillow", True), ("test", "pytest-cov", False), ("num", "numba", False)],
    ],
)
def test_a_module_is_matched_with_its_project(module, project, expected):
    assert comes_from(module, [project]) is expected
