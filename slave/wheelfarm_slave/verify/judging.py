"""From an unpacked wheel to its verdict: observe, supply what is lacking, ask a PC, decide, run the check.

Built, upstream and imported wheels are all judged here.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfarm_common.model.builds import Diagnosis, GivenWheel
from wheelfarm_common.model.errors import FarmError, MachineError, TargetError
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_common.model.wheel_warnings import WarningCode
from wheelfarm_common.wheels.survey import Survey, library_stem, survey_wheel
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.debian.contents import FileIndex
from wheelfarm_slave.debian.packaging import debian_packaging
from wheelfarm_slave.debian.relations import brought_by_python
from wheelfarm_slave.debian.suppliers import Suppliers
from wheelfarm_slave.sandbox import machine
from wheelfarm_slave.sandbox.limits import LimitError
from wheelfarm_slave.verify.facts import Evidence, has_question
from wheelfarm_slave.verify.installation import Installation
from wheelfarm_slave.verify.observations import Kind, Observations, Step, plan_steps
from wheelfarm_slave.verify.observe import Observer
from wheelfarm_slave.verify.pc import PC, ask_pc, pc_attempt, pc_target, upstreams_wheel
from wheelfarm_slave.verify.supplies import Supplier
from wheelfarm_slave.verify.verdict import Outcome, Verdict, decide, rule_on_failures
from wheelfarm_slave.wheel_edit.binaries import Binary, is_for_another_python

_PI_5_PAGE_BYTES = 16384
_FEW_MODULES = 20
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
    verdict, unchecked = decide(evidence, binaries, is_ours=wheel.is_ours), [supplier.error]
    if not verdict.is_unusable and has_question(evidence.seen):
        evidence, why_not = _with_pcs_answer(evidence, wheel, packages, attempt)
        verdict = decide(evidence, binaries, is_ours=wheel.is_ours)
        unchecked += [installation.dependencies.error, why_not]
    attempt.log.note(_account(evidence, binaries))
    for cause in filter(None, unchecked):
        verdict = verdict.with_warning(
            WarningCode.NOT_CHECKED, f"Some checks could not be made, so build it again later: {cause}."
        )
    verdict = _with_warnings_of_binaries(verdict, binaries, wheel.borrowed, evidence.seen, order.target)
    needed = set(supplier.packages) - brought_by_python(attempt.roots.runtime())
    verdict = replace(verdict, runtime_packages=tuple(sorted(needed)))
    if order.recipe.check and not verdict.is_unusable:
        installation.require_dependencies()
        attempt.log.note("running the recipe's check")
        exit_status, output = observer.run_check(installation.root(packages), order.recipe.check)
        lines = [one_line(line) for line in output.splitlines() if line.strip()][-50:]
        if lines:
            attempt.log.note("\n".join(lines))
        return replace(verdict, diagnosis=_failed_check(exit_status, lines) if exit_status else None)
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
    if machine.is_emulated(roots.target.architecture) and len(survey.public_modules) > _FEW_MODULES:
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
    counterpart: Path | GivenWheel | None = upstreams_wheel(order, pc)
    is_for_pcs = pc == order.target and not wheel.is_ours
    if is_for_pcs or (counterpart is None and not evidence.survey.binaries):
        counterpart = wheel.path
    if counterpart is None:
        return evidence, ""
    if pc == order.target and counterpart == wheel.path:
        return replace(evidence, on_pc=evidence), ""
    steps = [step for step in evidence.seen if not step.is_linking and step.kind is not Kind.START]
    try:
        with pc_attempt(order, attempt.slot, pc, wheel.installation.scratch / "pc") as there:
            answer = ask_pc(counterpart, steps, packages, there, as_pi=pc != order.target)
    except LimitError as error:
        return evidence, f"the PC's wheel passed the limit of {error.exceeded}"
    except FarmError as error:
        if isinstance(error, MachineError) and not isinstance(error, TargetError):
            raise
        return evidence, without_credentials(error.cause)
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


def _with_warnings_of_binaries(
    verdict: Verdict,
    binaries: Sequence[Binary],
    borrowed: Collection[str],
    seen: Observations,
    target: Target,
) -> Verdict:
    for binary in binaries:
        imported = seen.get(Step(Kind.EXTENSION, binary.module or ""))
        if (libraries := sorted(set(borrowed) & set(binary.needed))) and (
            not imported or imported.has_failed
        ):
            verdict = verdict.with_warning(
                WarningCode.NOT_CHECKED,
                f"{binary.path} links with {libraries[0]} from a dependency, and no import loaded it: "
                "check it with `wheelfarm try`.",
            )
            break
    narrow = [binary for binary in binaries if binary.alignment < _PI_5_PAGE_BYTES]
    if narrow and target.architecture != PC:
        return verdict.with_warning(
            WarningCode.SMALL_PAGES,
            f"{narrow[0].path} is aligned for small pages, and may not load with a Pi 5's 16 KiB pages: "
            "boot that board with kernel=kernel8.img.",
        )
    return verdict


def _failed_check(exit_status: int, lines: Sequence[str]) -> Diagnosis:
    return Diagnosis(
        Reason.IMPORT_ERROR,
        one_line(f"The recipe's check failed: {lines[-1] if lines else f'exit status {exit_status}'}"),
        "Give the recipe what the check needs, as debian_packages or runtime_packages, or mend the check.",
        tuple(lines[-5:]),
        "check",
    )
