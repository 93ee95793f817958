"""Every rule, and every one of its patterns, against lines as tools print them."""

import tomllib
from pathlib import Path

import pytest

from wheelfarm_common.diagnosis.findings import QUOTES, find
from wheelfarm_common.diagnosis.rulebook import rules

EXAMPLES = tomllib.loads(Path(__file__).with_name("examples.toml").read_text(encoding="utf-8"))


@pytest.mark.parametrize("stamp", ["", "2021-09-10T13:01:37,049   "])
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_rule_gives_the_diagnosis_for_its_examples(name, stamp):
    for example in EXAMPLES[name]:
        line, _, subject = example.partition(" => ")
        findings = find(f"{stamp}running build\n{stamp}{line}\n")
        assert [each.rule.name for each in findings[:1]] == [name], line
        diagnosis = findings[0].diagnosis
        assert (diagnosis.subject, diagnosis.evidence) == (
            subject or None,
            (" ".join(line.splitlines()[0].split()),),
        )
        assert "{" not in diagnosis.summary + diagnosis.advice


@pytest.mark.parametrize("rule", rules(), ids=lambda rule: rule.name)
def test_each_pattern_has_an_example(rule):
    lines = [
        example.partition(" => ")[0].splitlines()[-1].strip().translate(QUOTES)
        for example in EXAMPLES[rule.name]
    ]
    assert [each.pattern for each in rule.expressions if not any(map(each.search, lines))] == []
    assert all(trigger == trigger.lower() for trigger in rule.triggers)


@pytest.mark.parametrize(
    "line",
    [
        "SetuptoolsDeprecationWarning: setup.py install is deprecated. Use build and pip instead.",
        "warning: no files found matching 'README.md'",
        "Link requires a different Python (3.11.2 not in: '>=3.12'): https://files.example/a.whl",
        "Building without Cython.",
        "copying src/MemoryError.py -> build/lib",
        "a.c:2:9: warning: implicit declaration of function 'b' [-Wimplicit-function-declaration]",
        "gcc -Werror=format-security -msse2 -c a.c",
        "    raise RuntimeError('Python 3.6 or later is required')",
        "wheelfarm: The header a.h is missing. Trying with Debian's liba-dev.",
    ],
)
def test_ordinary_output_is_no_finding(line):
    assert find(line) == ()


def test_a_library_that_is_too_old_is_named_with_both_versions():
    finding = find("Package 'gadget' has version '0.7.0', required version is '>= 0.10.4'")[0]
    assert finding.diagnosis.summary == "The release needs gadget 0.10.4 or later, and the system has 0.7.0."


@pytest.mark.parametrize(
    "line",
    [
        "Requested 'gadget < 2.0' but version of gadget is 2.1",
        "RuntimeError: Python 3.12 is required, found 3.11",
        "a.c:1:2: error: #error Cython requires Python 3.8+.",
        "ERROR: your compiler is too old",
    ],
)
def test_a_tool_or_a_library_that_is_too_new_is_no_old_library(line):
    assert "library-too-old" not in [each.rule.reason for each in find(line)]
