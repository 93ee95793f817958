"""What the evidence proves: that a wheel is whole, that it has a gap to warn of, or that it can't be used.

The first rule of rules.toml that fits a failure decides it. The last one fits them all, and warns.
"""

import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum

from wheelfarm_common.diagnosis.findings import find
from wheelfarm_common.diagnosis.logs import diagnose_log
from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import counted, one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_slave.verify.facts import TABLES, Evidence, facts_about
from wheelfarm_slave.verify.observations import Kind, Observation, Step, linking_step
from wheelfarm_slave.wheel_edit.binaries import Binary

_MAX_WARNINGS = 10
_MAX_SENTENCE = 700
_INSTRUCTION = re.compile(r"(?:^|\. )(Install|Run) (.*?)\.(?: |$)")
"""Of the sentences of some advice, the one that says what to do."""


class Outcome(StrEnum):
    EXCUSED = "excused"
    UNTRIED = "untried"
    """Excused here. If it fails on the PC, that failure is judged in its place."""
    WARNING = "warning"
    BROKEN = "broken"
    """The wheel can't be used if this is a binary, or holds for each main module. Otherwise a warning."""


@frozen
class Rule:
    name: str
    outcome: Outcome
    when: tuple[str, ...] = ()
    when_any: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    exceptions: tuple[str, ...] = ()
    says: str = ""
    diagnosed: Reason | None = None
    example: str = ""
    code: WarningCode = WarningCode.IMPORT_FAILS
    sentence: str = "{part} can't be loaded on a fresh device ({error}): {advice}."

    def fits(self, facts: Mapping[str, bool], seen: Observation) -> bool:
        if not all(facts[name] for name in self.when) or any(facts[name] for name in self.unless):
            return False
        if self.when_any and not any(facts[name] for name in self.when_any):
            return False
        if self.exceptions and set(self.exceptions).isdisjoint(seen.exception):
            return False
        if self.diagnosed and [each.rule.reason for each in find(seen.error)][:1] != [self.diagnosed]:
            return False
        return bool(re.search(self.says, seen.error))


RULES = tuple(from_json(Rule, {"name": name, **table}) for name, table in TABLES["rules"].items())


@frozen
class Ruling:
    step: Step
    seen: Observation
    rule: Rule


@frozen
class Verdict:
    runtime_packages: tuple[str, ...] = ()
    warnings: tuple[WheelWarning, ...] = ()
    failures: tuple[str, ...] = ()
    """A line for each part that can't be loaded, in the loader's or Python's words."""
    diagnosis: Diagnosis | None = None
    """Why the wheel can't be used, where that needs no reading of such a line."""
    starts: bool = True
    """False if importing a main module raised an error, even one that is excused."""

    @property
    def is_unusable(self) -> bool:
        return bool(self.failures or self.diagnosis)

    def with_warning(self, code: WarningCode, sentence: str) -> "Verdict":
        return self.with_warnings([WheelWarning(code, sentence)])

    def with_warnings(self, warnings: Iterable[WheelWarning]) -> "Verdict":
        added = (WheelWarning(each.code, one_line(each, _MAX_SENTENCE)) for each in warnings)
        return replace(self, warnings=(*self.warnings, *added))


def rule_on(step: Step, evidence: Evidence) -> Ruling:
    seen, facts = evidence.seen[step], facts_about(step, evidence)
    rule = next(rule for rule in RULES if rule.fits(facts, seen))
    pc = evidence.on_pc
    there = pc.seen.get(step) if pc and rule.outcome is Outcome.UNTRIED else None
    # The PC is not given the libraries that dependencies open, so a lack of those proves nothing.
    if not pc or not there or not there.has_failed or there.missing_libraries:
        return Ruling(step, seen, rule)
    # That was another wheel, so it is no reason to refuse this one.
    ruling = rule_on(step, pc)
    if ruling.rule.outcome is Outcome.BROKEN:
        return replace(ruling, rule=replace(ruling.rule, outcome=Outcome.WARNING))
    return ruling


def rule_on_failures(evidence: Evidence, binaries: Sequence[Binary]) -> list[Ruling]:
    """One ruling for each part that failed."""
    failed = {step for step, seen in evidence.seen.items() if seen.has_failed and step.kind is not Kind.START}
    for binary in binaries:
        linking, importing = linking_step(binary), Step(Kind.EXTENSION, binary.module or "")
        # An import that works is proof enough. One that stops early can't excuse a missing symbol.
        if binary.module and importing not in failed:
            failed.discard(linking)
        elif linking in failed or linking not in evidence.seen:
            failed.discard(importing)
    return [rule_on(step, evidence) for step in evidence.seen if step in failed]


def decide(evidence: Evidence, binaries: Sequence[Binary], *, is_ours: bool = True) -> Verdict:
    """`is_ours` is False for a wheel that the farm did not build, and so can't repair."""
    rulings = rule_on_failures(evidence, binaries)
    main = [each for each in rulings if each.step.subject in evidence.main_modules]
    starts = all(each.seen.missing_module for each in main)
    broken = _broken_binaries(rulings, binaries)
    if not is_ours:
        # A project's own wheel may hold plug-ins that few can use. What counts are its extension modules
        # or, if it has none, the libraries that its Python code opens.
        modules = [binary for binary in binaries if binary.module]
        counting = {str(binary.path) for binary in modules or binaries}
        rulings = [x for x in rulings if not x.step.is_linking or x.step.subject in counting]
        is_useless = counting <= broken.keys() and (modules or not starts)
        broken = broken if is_useless else {}
    if broken:
        return Verdict(failures=tuple(f"{path}: {error}" for path, error in broken.items()), starts=starts)
    broken_main = [each for each in main if each.rule.outcome is Outcome.BROKEN]
    if broken_main and len(broken_main) == len(evidence.main_modules):
        return replace(_refusal(broken_main), starts=starts)
    return Verdict(starts=starts).with_warnings(list(_warnings(rulings, evidence))[:_MAX_WARNINGS])


def _broken_binaries(rulings: Sequence[Ruling], binaries: Sequence[Binary]) -> dict[str, str]:
    """By its path, the error of each binary that is itself at fault."""
    paths = {binary.module: str(binary.path) for binary in binaries}
    broken = {}
    for ruling in rulings:
        step, seen = ruling.step, ruling.seen
        if ruling.rule.outcome is not Outcome.BROKEN:
            continue
        if step.is_linking:
            broken[step.subject] = seen.error
        # The import of an extension also runs its package's Python code, which is judged by itself.
        elif step.kind is Kind.EXTENSION and not seen.missing_module and not seen.culprit.endswith(".py"):
            broken[paths[step.subject]] = seen.error
    return broken


def _refusal(main: Sequence[Ruling]) -> Verdict:
    hole = next((each for each in main if each.seen.missing_module), None)
    if hole is None:
        return Verdict(failures=tuple(f"{each.step.subject}: {each.seen.error}" for each in main))
    missing = hole.seen.missing_module
    summary = f"The wheel lacks its own module {missing}, so {hole.step.subject} can't be imported."
    advice = "The sdist or its build leaves that file out. Use another release, or tell the project."
    return Verdict(diagnosis=Diagnosis(Reason.IMPORT_ERROR, summary, advice, (summary,), missing))


def _warnings(rulings: Sequence[Ruling], evidence: Evidence) -> Iterator[WheelWarning]:
    """One for each cause, which names the outermost of the parts that it stops."""
    by_cause: dict[tuple[str, str], list[Ruling]] = {}
    for ruling in sorted(rulings, key=lambda x: (x.step.kind is Kind.SCRIPT, x.step.module.count("."))):
        if ruling.rule.outcome in (Outcome.WARNING, Outcome.BROKEN):
            cause = ruling.seen.missing_module or ruling.seen.error
            by_cause.setdefault((ruling.rule.name, cause), []).append(ruling)
    for first, *others in by_cause.values():
        part, code = first.step.subject, first.rule.code
        if first.step.kind is Kind.SCRIPT:
            part = f"The command {evidence.survey.scripts[part]}"
            code = code if code is WarningCode.NOT_CHECKED else WarningCode.SCRIPT_FAILS
        sentence = first.rule.sentence.format(
            part=f"{part} (with {counted(len(others), 'other part')})" if others else part,
            error=first.seen.error.rstrip("."),
            module=first.seen.missing_module,
            library="".join(first.seen.missing_libraries[:1]).removesuffix(".*"),
            advice=_advice(first.seen),
        )
        yield WheelWarning(code, sentence)


def _advice(seen: Observation) -> str:
    """What `wheelfarm diagnose` advises for that error on a device, as the end of a sentence."""
    diagnosis = diagnose_log(io.StringIO(seen.error))
    step = _INSTRUCTION.search(diagnosis.advice) if diagnosis else None
    return f"{step[1].lower()} {step[2]}" if step else "try another release, or tell the project"
