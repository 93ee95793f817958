"""The verdict on a whole log, pip's or the farm's: whether the build passed and, if not, why."""

import re
from dataclasses import replace
from typing import IO

from wheelfarm_common.diagnosis.findings import Findings, explain, rules_by_trigger
from wheelfarm_common.diagnosis.lines import lines_with
from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line

# pip indents what its subprocesses say, so only lines at the margin speak for the whole run.
_FINISHED = re.compile(r"Successfully (?:built|installed|downloaded) |wheelfarm: Built ")
_SATISFIED = re.compile(r"Saved \S+\.whl|Requirement already satisfied")
_UNFINISHED = re.compile(
    r"Collecting |Processing |Building wheels? |Failed to build|\s*(?:ERROR|error|Traceback|\w+Error)\b"
)
_NEW_TRY = re.compile(r"wheelfarm: Try \d")
_FARM_VERDICT = re.compile(rf"wheelfarm: Failed \(({'|'.join(Reason)})\): (.+)")
_TRIGGERS = frozenset(
    {"successfully ", "saved ", "already satisfied", "collecting ", "processing ", "building wheel"}
    | {"failed to build", "error", "traceback", "wheelfarm: "}
)


def verdict_note(diagnosis: Diagnosis) -> str:
    """The farm's last word in the log of a failed build, which `diagnose_log` reads back."""
    return f"Failed ({diagnosis.reason}): {diagnosis.summary}"


def diagnose_log(log: IO[str]) -> Diagnosis | None:
    """None when the log ends in success. Of the tries in a farm's log, the one it settled on counts."""
    findings = Findings()
    earlier: dict[str, Diagnosis] = {}
    verdict = None
    passed = False
    for line in lines_with(_TRIGGERS | rules_by_trigger().keys(), log):
        if _FINISHED.match(line.text):
            verdict, passed = None, True
        elif _NEW_TRY.match(line.text):
            diagnosis = explain(findings.ranked())
            earlier[diagnosis.reason] = diagnosis
            findings, verdict, passed = Findings(), None, False
        elif stated := _FARM_VERDICT.match(line.text):
            verdict = Diagnosis(Reason(stated[1]), one_line(stated[2]), evidence=(one_line(line.text),))
            passed = False
        else:
            if passed and line.text.startswith(("Collecting ", "Processing ")):
                findings = Findings()  # Another run of pip starts.
            passed = bool(_SATISFIED.match(line.text)) or (passed and not _UNFINISHED.match(line.text))
            findings.read(line)
    if passed:
        return None
    latest = explain(findings.ranked())
    if verdict is None:
        return latest
    detailed = latest if latest.reason is verdict.reason else earlier.get(verdict.reason, verdict)
    return replace(detailed, summary=verdict.summary) if detailed.evidence else verdict
