"""Records are read strictly, and a fault is named by the fields that lead to it."""

import json
import re

import pytest

from wheelfarm_common.model.builds import BuildReport, Diagnosis
from wheelfarm_common.model.records import RecordError, from_json, to_json
from wheelfarm_common.model.states import Reason, State

FAILED = {"state": "failed", "diagnosis": {"reason": "timeout", "summary": "Slow"}}


def test_a_record_comes_back_with_its_types():
    report = BuildReport(State.FAILED, diagnosis=Diagnosis(Reason.LOST, "é", "", ("a",)), timings={"b": 1.5})
    read = from_json(BuildReport, json.loads(json.dumps(to_json(report))))
    assert read == report
    assert read.diagnosis.reason is Reason.LOST


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"warnings": "text"}, "warnings: expected a list"),
        ({"warnings": [1]}, "warnings: expected text"),
        ({"timings": []}, "timings: expected a table"),
        ({"timings": {"a": "1"}}, "timings: expected a number"),
        ({"learned": []}, "learned: expected a table"),
        ({"learned": {"timeout": "12"}}, "learned: timeout: expected a whole number"),
        ({"learned": {"period_tools": 1}}, "learned: period_tools: expected true or false"),
        ({"wheels": [{"filename": "a", "size": 1}]}, "wheels: sha256 is missing"),
        ({"state": "melted"}, "state: 'melted' is not a valid State"),
        ({"diagnosis": None}, "a report is built with wheels"),
    ],
)
def test_nothing_is_converted_and_the_fault_is_named(change, message):
    with pytest.raises(RecordError, match=f"^{re.escape(message)}"):
        from_json(BuildReport, FAILED | change)
