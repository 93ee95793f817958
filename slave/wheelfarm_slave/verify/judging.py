"""From an unpacked wheel to its verdict: observe, supply what is lacking, ask a PC, decide, run the check.

Built, upstream and imported wheels are all judged here.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_common.wheels.survey import Survey, library_stem, survey_wheel
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.debian.contents import FileIndex
from wheelfarm_slave.debian.packaging import debian_packaging
from wheelfarm_slave.debian.relations import brought_by_python
from wheelfarm_slave.debian.suppliers import Suppliers
from wheelfarm_slave.sandbox import machine
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.verify.facts import Evidence, has_question
from wheelfarm_slave.verify.installation import Installation
from wheelfarm_slave.verify.observations import plan_steps
from wheelfarm_slave.verify.observe import Observer
from wheelfarm_slave.verify.pc import PC, NoAnswerError, ask_pc, pc_attempt, pc_target, upstreams_wheel
from wheelfarm_slave.verify.supplies import Supplier
from wheelfarm_slave.verify.verdict import Outcome, Verdict, decide, rule_on_failures
from wheelfarm_slave.wheel_edit.binaries import Binary, is_for_another_python

_PI_5_PAGE_BYTES = 16384
_LITTLE_SOURCE_BYTES = 50_000
"""Compiling this much under emulation takes about as long as starting a native Python for it."""
_MAX_LOGGED = 60


@dataclass(frozen=True)
class UnpackedWheel:
    path: Path
    installation: Installation
    binaries: Sequence[Binary]
    linked: Sequence[str]
    """The Debian packages that its binaries need."""
    borrowed: Collection[str]
    """Libraries inside a dependency's wheel, which only that project's own import can find."""
    is_ours: bool


def judge(wheel: UnpackedWheel, attempt: Attempt) -> Verdict:
    order, installation = attempt.order, wheel.installation
    binaries = [binary for binary in wheel.binaries if not is_for_another_python(binary, order.target)]
    if strays := _for_other_pythons(wheel, binaries):
        return Verdict(failures=strays)
    survey = _survey(wheel.path, binaries)
    observer = Observer(
        installation.site,
        attempt.limits,
        installation.scratch,
        as_pi=order.target.architecture != PC,
        watches=bool(survey.opening_modules) or survey.looks_for_programs,
    )
    supplier, evidence = _gather_evidence(wheel, survey, binaries, observer, order.recipe.runtime_packages)
    packages = [*supplier.packages, *supplier.for_dependencies]
    verdict = decide(evidence, binaries, is_ours=wheel.is_ours)
    unchecked = [supplier.error, installation.dependencies.error]
    if not verdict.is_unusable and has_question(evidence.seen):
        evidence, why_not = _with_pcs_answer(evidence, wheel, packages, attempt)
        verdict = decide(evidence, binaries, is_ours=wheel.is_ours)
        unchecked.append(why_not)
    attempt.log.note(_account(evidence, binaries))
    for cause in filter(None, unchecked):
        verdict = verdict.with_warning(
            WarningCode.NOT_CHECKED, f"Some checks could not be made ({cause}): build it again later."
        )
    verdict = verdict.with_warnings(_warnings_of_binaries(binaries, wheel.borrowed, evidence, order.target))
    needed = set(supplier.packages) - brought_by_python(attempt.roots.runtime())
    verdict = replace(verdict, runtime_packages=tuple(sorted(needed)))
    if order.recipe.check and not verdict.is_unusable:
        installation.require_dependencies()
        diagnosis = _run_check(order.recipe.check, observer, installation.root(packages), attempt.log.note)
        return replace(verdict, diagnosis=diagnosis)
    return verdict


def _for_other_pythons(wheel: UnpackedWheel, usable: Sequence[Binary]) -> tuple[str, ...]:
    """A project's own wheel may have each module for several Pythons."""
    importable = {binary.module for binary in usable if binary.module}
    if importable and not wheel.is_ours:
        return ()
    strays = [each for each in wheel.binaries if each.module and each.module not in importable]
    return tuple(f"{each.path}: built for another Python" for each in strays)


def _survey(wheel: Path, binaries: Sequence[Binary]) -> Survey:
    """An extension module may open libraries by name too."""
    survey = survey_wheel(wheel)
    opened = [library for binary in binaries if binary.module for library in binary.opens]
    return replace(survey, words=survey.words | {library_stem(x).removeprefix("lib") for x in opened})


def _gather_evidence(
    wheel: UnpackedWheel, survey: Survey, binaries: Sequence[Binary], observer: Observer, named: Sequence[str]
) -> tuple[Supplier, Evidence]:
    installation, roots = wheel.installation, wheel.installation.roots
    packaging = debian_packaging(roots, installation.project) if survey.opening_modules else None
    # If Debian's maintainer needed no library, as for Django, only those of the outermost modules count.
    are_optional = packaging is not None and not packaging.runtime_libraries
    steps = plan_steps(survey, binaries, wheel.borrowed, [] if are_optional else survey.opening_modules)
    source_bytes = sum(path.stat().st_size for path in installation.folder.rglob("*.py"))
    if machine.is_emulated(roots.target.architecture) and source_bytes > _LITTLE_SOURCE_BYTES:
        roots.byte_compile(installation.layer, installation.site)
    if wheel.borrowed:
        installation.install_dependencies()
    suppliers = Suppliers(FileIndex(roots), roots.target.machine.triplet)
    supplier = Supplier(installation, survey, observer, suppliers, sorted({*wheel.linked, *named}))
    supplier.supply(steps)
    evidence = supplier.evidence()
    return supplier, replace(evidence, has_libraries=evidence.has_libraries or are_optional or bool(named))


def _with_pcs_answer(
    evidence: Evidence, wheel: UnpackedWheel, packages: Sequence[str], attempt: Attempt
) -> tuple[Evidence, str]:
    """The evidence, and why a PC that should have answered did not."""
    order, pc = attempt.order, pc_target(attempt.roots)
    if pc is None:
        return evidence, ""
    # A pure wheel is its own counterpart, and so is one that upstream made for PCs.
    is_for_pcs = pc == order.target and not wheel.is_ours
    upstreams = None if is_for_pcs else upstreams_wheel(order, pc)
    if upstreams is None and evidence.survey.binaries and not is_for_pcs:
        return evidence, ""
    if upstreams is None and pc == order.target:
        return replace(evidence, on_pc=evidence), ""
    steps = [step for step in evidence.seen if step.is_import]
    try:
        with pc_attempt(order, attempt.slot, pc, wheel.installation.scratch / "pc") as there:
            answer = ask_pc(upstreams or wheel.path, steps, wheel.installation, packages, there)
    except NoAnswerError as error:
        return evidence, error.cause
    return replace(evidence, on_pc=answer), answer.dependencies.error


def _account(evidence: Evidence, binaries: Sequence[Binary]) -> str:
    """For the log: how much loaded, and which rule decided each failure."""
    was_asked = evidence.on_pc is not None and evidence.on_pc.seen is not evidence.seen
    asked = ", and a PC was asked about the others" if was_asked else ""
    lines = [f"{evidence.loaded_count} of the wheel's {len(evidence.seen)} parts load{asked}"]
    if absent := evidence.dependencies.absent:
        lines.append(f"verified without: {' '.join(sorted(absent))}")
    rulings = [each for each in rule_on_failures(evidence, binaries) if each.seen.was_tried]
    rulings.sort(key=lambda each: each.rule.outcome in (Outcome.EXCUSED, Outcome.UNTRIED))
    for each in rulings[:_MAX_LOGGED]:
        lines.append(f"{each.rule.outcome} ({each.rule.name}): {each.step.subject}: {each.seen.error}")
    return "\n".join(map(one_line, lines))


def _warnings_of_binaries(
    binaries: Sequence[Binary], borrowed: Collection[str], evidence: Evidence, target: Target
) -> Iterator[WheelWarning]:
    loaded = {step.subject for step, seen in evidence.seen.items() if not seen.has_failed}
    unloaded = [each for each in binaries if each.module not in loaded]
    if untried := [(each.path, name) for each in unloaded for name in each.needed if name in borrowed]:
        sentence = (
            "{} links with {} from a dependency, and no import loaded it: check it with `wheelfarm try`."
        )
        yield WheelWarning(WarningCode.NOT_CHECKED, sentence.format(*untried[0]))
    narrow = [binary for binary in binaries if binary.alignment < _PI_5_PAGE_BYTES]
    if narrow and target.architecture != PC:
        sentence = f"{narrow[0].path} is aligned for small pages, and may not load with a Pi 5's 16 KiB pages"
        yield WheelWarning(WarningCode.SMALL_PAGES, f"{sentence}: boot that board with kernel=kernel8.img.")


def _run_check(code: str, observer: Observer, root: Root, note: Callable[[str], None]) -> Diagnosis | None:
    """None if the recipe's check passes."""
    note("running the recipe's check")
    exit_status, output = observer.run_check(root, code)
    lines = [one_line(line) for line in output.splitlines() if line.strip()][-50:]
    if lines:
        note("\n".join(lines))
    if not exit_status:
        return None
    summary = one_line(f"The recipe's check failed: {lines[-1] if lines else f'exit status {exit_status}'}")
    advice = (
        "Give the recipe what the check needs, as debian_packages or runtime_packages, or mend the check."
    )
    return Diagnosis(Reason.IMPORT_ERROR, summary, advice, tuple(lines[-5:]), "check")
