"""What the rules find in a log, most telling first."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace

from wheelfarm_common.diagnosis.lines import Line, lines_with
from wheelfarm_common.diagnosis.rulebook import Rule, rules
from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line, without_credentials

MAX_SUBJECTS_PER_RULE = 32
MAX_EVIDENCE_LINES = 5

QUOTES = str.maketrans(dict.fromkeys('\u2018\u2019\u201c\u201d`"', "'"))
# What pip says about any build, and what the farm says, tell nothing about this one.
_CHATTER = re.compile(
    r"wheelfarm: |(?:Found|Skipping) link|Link requires a different|File '|raise "
    r"|pip\._(?!vendor\.(?:urllib3|requests))|Exception information|\[?notice"
    r"|(?:copying|creating|adding|writing|removing|reading|byte-compiling|installing|running) \S"
    r"|\S*(?:cc|g\+\+|c\+\+) -|\S+:\d+: (?:warning|note): |In file included from "
    r"|warning: (?:no|manifest_maker)\b|note: This|hint: See|(?:error: )?metadata-gener"
)
_PROBE = re.compile(
    r"(?:\S*/)?(?:conftest|_configtest|CMakeTmp/\S+|CMakeScratch/\S+|tmp\w{8}(?:/\S+)?)\.c\w{0,2}:"
)


@frozen
class Finding:
    rule: Rule
    subject: str | None
    evidence: tuple[str, ...]
    is_probe: bool = False
    """Seen only where a build tests what the system has, so that it may have done no harm."""
    found: str = ""
    """The version of the subject that the build had, if the log says."""
    wanted: str = ""
    """The oldest version that would do, if the log says."""

    @property
    def key(self) -> tuple[str, str]:
        """Equal for the same trouble in two tries, whose temporary folders differ."""
        return self.rule.name, re.sub(r"/\S*(?:tmp|pip-)\S*", "", self.subject or "") + self.found

    @property
    def diagnosis(self) -> Diagnosis:
        summary, advice = (
            text.replace("{found}", self.found)
            .replace("{wanted}", self.wanted)
            .replace("{subject}", self.subject or "")
            for text in (self.rule.summary, self.rule.advice)
        )
        is_name = self.subject is not None and " " not in self.subject
        return Diagnosis(self.rule.reason, summary, advice, self.evidence, self.subject if is_name else None)


class Findings:
    """Collects findings line by line, keeping a bounded number."""

    def __init__(self, rulebook: Sequence[Rule]) -> None:
        self._rules = rulebook
        self.by_trigger: dict[str, list[Rule]] = {}
        for rule in rulebook:
            for trigger in rule.triggers:
                self.by_trigger.setdefault(trigger, []).append(rule)
        self._by_rule: dict[str, dict[str | None, Finding]] = {}

    def read(self, line: Line) -> None:
        plain = line.text.strip().translate(QUOTES)
        if _CHATTER.match(plain):
            return
        triggered = {
            rule.name: rule for trigger in line.triggers for rule in self.by_trigger.get(trigger, ())
        }
        for rule in triggered.values():
            if match := rule.match(plain):
                captured = match.groupdict("")
                evidence = line.previous() if rule.quotes_line_above else line.text.strip()
                subject = evidence if rule.quotes_line_above else captured.get("subject")
                if evidence:
                    subject = one_line(without_credentials(subject), 300) if subject else None
                    versions = {name: captured.get(name, "") for name in ("found", "wanted")}
                    self._add(rule, subject, evidence, versions)

    def clear(self) -> None:
        self._by_rule.clear()

    def _add(self, rule: Rule, subject: str | None, line: str, versions: dict[str, str]) -> None:
        subjects = self._by_rule.setdefault(rule.name, {})
        finding = subjects.pop(subject, None) or Finding(rule, subject, (), is_probe=True)
        if finding.is_probe and not _PROBE.match(line):
            finding = Finding(rule, subject, ())
        if len(finding.evidence) < MAX_EVIDENCE_LINES:
            shown = one_line(without_credentials(line))
            finding = replace(finding, evidence=tuple(dict.fromkeys([*finding.evidence, shown])))
        subjects[subject] = replace(finding, found=versions["found"], wanted=versions["wanted"])
        if len(subjects) > MAX_SUBJECTS_PER_RULE:
            del subjects[next(iter(subjects))]

    def ranked(self) -> tuple[Finding, ...]:
        """In the rules' order. Within a rule the latest comes first, since a build stops at what is fatal."""
        found = [each for rule in self._rules for each in reversed(self._by_rule.get(rule.name, {}).values())]
        return tuple(sorted(found, key=lambda each: (each.rule.reason is Reason.UNKNOWN, each.is_probe)))


def find(text: str) -> tuple[Finding, ...]:
    """The findings in the log of one try."""
    findings = Findings(rules())
    for line in lines_with(findings.by_trigger, io.StringIO(text)):
        findings.read(line)
    return findings.ranked()


def explain(findings: tuple[Finding, ...]) -> Diagnosis:
    """The diagnosis of a build that is known to have failed."""
    if findings:
        return findings[0].diagnosis
    return Diagnosis(
        Reason.UNKNOWN,
        "No rule recognises a cause in the log.",
        "Read the log from its end. If you ran pip yourself, run it with -v, so that the log is whole.",
    )
