"""The diagnosis of a whole log, pip's or the farm's: whether the build passed and, if not, why."""

import re
from dataclasses import replace
from typing import IO

from wheelfarm_common.diagnosis.devices import CONTEXT_TRIGGERS, LogContext, device_rules, diagnose_on_device
from wheelfarm_common.diagnosis.findings import Findings, explain
from wheelfarm_common.diagnosis.lines import lines_with
from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line

# pip indents what its subprocesses say, so only lines at the margin speak for the whole run.
_FINISHED = re.compile(r"Successfully (?:built|installed|downloaded) |wheelfarm: Built ")
_SATISFIED = re.compile(r"Saved \S+\.whl|Requirement already satisfied")
_UNFINISHED = re.compile(
    r"Collecting |Processing |Building wheels? |Failed to build|\s*(?:ERROR|error|Traceback|\w+Error)\b"
    r"|(?:.*\d )?(?:Illegal instruction|Segmentation fault|Bus error|Killed)\b|Ungültiger Maschinenbefehl"
)
_NEW_TRY = re.compile(r"wheelfarm: Try \d")
_FARM_VERDICT = re.compile(rf"wheelfarm: Failed \(({'|'.join(Reason)})\): (.+)")
_TRIGGERS = frozenset(
    {
        "successfully ",
        "saved ",
        "already satisfied",
        "collecting ",
        "processing ",
        "building wheel",
    }
    | {"failed to build", "error", "traceback", "segmentation fault", "wheelfarm: "}
)


def verdict_note(diagnosis: Diagnosis) -> str:
    """The farm's last word in the log of a failed build, which `diagnose_log` reads back."""
    return f"Failed ({diagnosis.reason}): {diagnosis.summary}"


def diagnose_log(log: IO[str]) -> Diagnosis | None:
    """None when the log ends in success. Of the tries in a farm's log, the one it settled on counts."""
    findings, context = Findings(device_rules()), LogContext()
    earlier: dict[str, Diagnosis] = {}
    verdict = None
    passed = is_farms = False
    for line in lines_with(_TRIGGERS | CONTEXT_TRIGGERS | findings.by_trigger.keys(), log):
        is_farms |= line.text.startswith("wheelfarm: ")
        if _FINISHED.match(line.text):
            verdict, passed = None, True
            if line.text.startswith("Successfully installed"):
                # Whatever fails from here on is not that run of pip.
                findings.clear()
                context = LogContext()
        elif _NEW_TRY.match(line.text):
            diagnosis = _explain_build(findings)
            earlier[diagnosis.reason] = diagnosis
            findings.clear()
            verdict, passed = None, False
        elif stated := _FARM_VERDICT.match(line.text):
            verdict = Diagnosis(Reason(stated[1]), one_line(stated[2]), evidence=(one_line(line.text),))
            passed = False
        else:
            if passed and line.text.startswith(("Collecting ", "Processing ")):
                findings.clear()  # Another run of pip starts.
                context = LogContext()
            passed = bool(_SATISFIED.match(line.text)) or (passed and not _UNFINISHED.match(line.text))
            findings.read(line)
            context.read(line.text)
    if passed:
        return None
    if not is_farms:
        return diagnose_on_device(findings.ranked(), context)
    latest = _explain_build(findings)
    if verdict is None:
        return latest
    detailed = latest if latest.reason is verdict.reason else earlier.get(verdict.reason, verdict)
    return replace(detailed, summary=verdict.summary) if detailed.evidence else verdict


def _explain_build(findings: Findings) -> Diagnosis:
    return explain(tuple(each for each in findings.ranked() if not each.rule.before))
