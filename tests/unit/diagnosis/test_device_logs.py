"""A log from someone's own device gets its reason, and advice that can be followed there."""

import io
import re
import tomllib
from pathlib import Path

import pytest

from wheelfarm_common.diagnosis.devices import LogContext, device_rules, diagnose_on_device, install_advice
from wheelfarm_common.diagnosis.findings import QUOTES, Finding
from wheelfarm_common.diagnosis.logs import diagnose_log
from wheelfarm_common.diagnosis.rulebook import Lack, read_data

LOGS = [
    (reason, *example.split(" => "))
    for reason, examples in tomllib.loads(Path(__file__).with_name("device_logs.toml").read_text()).items()
    for example in examples
]


@pytest.mark.parametrize(("reason", "log", "advice"), LOGS)
def test_a_pasted_log_gets_its_reason_and_advice(reason, log, advice):
    diagnosis = diagnose_log(io.StringIO(log))
    assert diagnosis.reason == reason
    assert advice in diagnosis.advice
    assert diagnosis.evidence


def test_every_device_rule_has_a_place_and_each_pattern_an_example():
    lines = [line.strip().translate(QUOTES) for _, log, _ in LOGS for line in log.splitlines()]
    added = [rule for rule in device_rules() if rule.before]
    assert {rule.name for rule in added} == set(read_data("device/rules.toml"))
    assert [
        each.pattern for rule in added for each in rule.expressions if not any(map(each.search, lines))
    ] == []


def test_advice_and_symptoms_name_rules_that_exist():
    texts, names = read_data("device/advice.toml"), {rule.name for rule in device_rules()}
    assert {
        *texts["rules"],
        *texts["summaries"],
        *(n for rule in device_rules() for n in rule.explains),
    } <= names


@pytest.mark.parametrize("rule", device_rules(), ids=lambda rule: rule.name)
def test_no_advice_for_a_device_speaks_of_the_farm(rule):
    diagnosis = diagnose_on_device([Finding(rule, "gadget", ("a line",))], LogContext())
    assert not re.search(r"recipe|slave|target|WHEELFARM|[{}]", diagnosis.summary + diagnosis.advice)


def test_the_farms_own_log_keeps_its_advice_about_recipes():
    log = "wheelfarm: Try 1\na.c:1:10: fatal error: ffi.h: No such file or directory\n"
    assert "recipe" in diagnose_log(io.StringIO(log)).advice


def test_a_strangers_text_never_becomes_part_of_a_command():
    advice = install_advice("a;$(reboot).h", Lack.HEADER)
    assert "apt-file search 'a;$(reboot).h'" in advice
    assert advice.count("reboot") == 1


@pytest.mark.parametrize(
    ("subject", "lack"),
    [("libgadget-0a1b2c3d.so.2", Lack.LIBRARY), ("gadget.h", Lack.HEADER), ("gadget", Lack.PROGRAM)],
)
def test_a_package_that_is_not_known_to_exist_is_never_advised(subject, lack):
    assert re.findall(r"apt install (\S+)", install_advice(subject, lack)) == ["apt-file"]
