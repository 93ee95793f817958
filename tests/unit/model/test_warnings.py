"""A warning keeps its code from the slave to the result."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from wheelfarm_common.model.builds import BuildReport
from wheelfarm_common.model.records import RecordError, from_json, to_json
from wheelfarm_common.model.states import State
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning


def test_a_report_has_sentences_and_codes_in_the_same_order():
    sent = BuildReport(State.UPSTREAM, warnings=(WheelWarning(WarningCode.SMALL_PAGES, "Pages."),))
    received = from_json(BuildReport, to_json(sent))
    added = replace(received, warnings=(WheelWarning(WarningCode.YANKED, "Yanked."), *received.warnings))
    assert to_json(added)["warnings"] == ["Yanked.", "Pages."]
    assert to_json(added)["warning_codes"] == ["yanked", "small-pages"]


@pytest.mark.parametrize("codes", [[], ["yanked", "yanked"], ["made-up"]])
def test_a_report_is_refused_without_one_known_code_for_each_warning(codes):
    with pytest.raises(RecordError):
        from_json(BuildReport, {"state": "upstream", "warnings": ["Pages."], "warning_codes": codes})


def test_the_manual_lists_every_code():
    page = (Path(__file__).parents[3] / "docs/reference/warnings.md").read_text()
    listed = " ".join(re.findall(r"^\| (`[^|]*)", page, re.MULTILINE))
    assert re.findall(r"[\w-]+", listed) == list(WarningCode)
