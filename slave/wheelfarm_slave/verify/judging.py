"""From an unpacked wheel to its verdict: observe, supply what is lacking, ask a PC, decide, run the check.

Built, upstream and imported wheels are all judged here.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_common.wheels.survey import Survey
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.debian.relations import brought_by_python
from wheelfarm_slave.sandbox import machine
from wheelfarm_slave.verify.facts import Evidence
from wheelfarm_slave.verify.installation import Installation
from wheelfarm_slave.verify.observe import run_check
from wheelfarm_slave.verify.pc import PC, NoAnswerError, ask_pc, pc_attempt, pc_target, upstreams_wheel
from wheelfarm_slave.verify.portability import check_portability
from wheelfarm_slave.verify.supplies import Supplier
from wheelfarm_slave.verify.verdict import Outcome, Verdict, decide, rule_on_failures
from wheelfarm_slave.wheel_edit.binaries import Binary, is_for_another_python

_PI_5_PAGE_BYTES = 16384
_LITTLE_SOURCE_BYTES = 50_000
"""Compiling this much under emulation takes about as long as starting a native Python for it."""
_MAX_LOGGED = 60


@frozen
class UnpackedWheel:
    path: Path
    survey: Survey
    device: Installation
    binaries: Sequence[Binary]
    linked: Collection[str]
    """The Debian packages that its binaries need."""
    borrowed: Collection[str]
    """Libraries inside a dependency's wheel, which only that project's own import can find."""
    is_ours: bool


def judge(wheel: UnpackedWheel, attempt: Attempt) -> Verdict:
    order, device = attempt.order, wheel.device
    binaries = [binary for binary in wheel.binaries if not is_for_another_python(binary, order.target)]
    if strays := _for_other_pythons(wheel, binaries):
        return Verdict(failures=strays)
    if machine.is_emulated(order.target.architecture) and wheel.survey.source_bytes > _LITTLE_SOURCE_BYTES:
        device.roots.byte_compile(device.layer, device.site)
    supplier = Supplier(device, wheel.survey, binaries, wheel.linked, order.recipe.runtime_packages)
    evidence = supplier.supply(wheel.borrowed)
    needed = sorted(set(supplier.packages) - brought_by_python(device.roots.runtime()))
    packages = [*needed, *supplier.for_dependencies]
    unchecked = [supplier.error]
    # A wheel that loads whole without its dependencies has lost no check with them.
    if supplier.stand_ins or any(seen.has_failed for seen in evidence.seen.values()):
        unchecked.append(device.dependencies.error)
    verdict = decide(evidence, binaries, is_ours=wheel.is_ours)
    if not verdict.is_unusable:
        evidence, why_not = _with_pcs_answer(evidence, wheel, packages, attempt)
        verdict = decide(evidence, binaries, is_ours=wheel.is_ours)
        unchecked.append(why_not)
    attempt.log.note(_account(evidence, binaries))
    for cause in filter(None, unchecked):
        sentence = f"Some checks could not be made ({cause}): build it again later."
        verdict = verdict.with_warning(WarningCode.NOT_CHECKED, sentence)
    verdict = verdict.with_warnings(_warnings_of_binaries(wheel, binaries, evidence))
    if wheel.is_ours and order.target.manylinux and not verdict.is_unusable:
        verdict = verdict.with_warnings(check_portability(device, binaries, evidence.seen, packages))
    if order.recipe.check and not verdict.is_unusable:
        verdict = replace(verdict, diagnosis=_failure_of_check(device, packages, attempt))
    return replace(verdict, runtime_packages=tuple(needed))


def _for_other_pythons(wheel: UnpackedWheel, usable: Sequence[Binary]) -> tuple[str, ...]:
    """A project's own wheel may have each module for several Pythons."""
    importable = {binary.module for binary in usable if binary.module}
    if importable and not wheel.is_ours:
        return ()
    strays = [each for each in wheel.binaries if each.module and each.module not in importable]
    return tuple(f"{each.path}: built for another Python" for each in strays)


def _with_pcs_answer(
    evidence: Evidence, wheel: UnpackedWheel, packages: Sequence[str], attempt: Attempt
) -> tuple[Evidence, str]:
    """If an import failed, take them all on a PC. Also gives why a PC that should have answered did not."""
    imports = {step: seen for step, seen in evidence.seen.items() if step.is_import}
    if not any(seen.has_failed and seen.was_tried for seen in imports.values()):
        return evidence, ""
    if (pc := pc_target(attempt.roots)) is None:
        return evidence, ""
    # A pure wheel is its own counterpart, and so is one that upstream made for PCs.
    is_on_pc, upstreams = pc == attempt.order.target, upstreams_wheel(attempt.order, pc)
    if is_on_pc and (not wheel.is_ours or not (upstreams or wheel.survey.binaries)):
        return replace(evidence, on_pc=evidence), ""
    if wheel.survey.binaries and not upstreams:
        return evidence, ""
    try:
        with pc_attempt(attempt.order, attempt.slot, pc, wheel.device.scratch / "pc") as there:
            path = there.fetch_wheel(upstreams, there.slot.workspace) if upstreams else wheel.path
            answer = ask_pc(path, list(imports), wheel.device, packages, there)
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
    wheel: UnpackedWheel, binaries: Sequence[Binary], evidence: Evidence
) -> Iterator[WheelWarning]:
    loaded = {step.subject for step, seen in evidence.seen.items() if not seen.has_failed}
    unloaded = [each for each in binaries if each.module not in loaded]
    if untried := [(each.path, name) for each in unloaded for name in each.needed if name in wheel.borrowed]:
        path, library = untried[0]
        sentence = f"{path} links with {library} from a dependency, and no import loaded it"
        yield WheelWarning(WarningCode.NOT_CHECKED, f"{sentence}: check it with `wheelfarm try`.")
    narrow = [binary for binary in binaries if binary.alignment < _PI_5_PAGE_BYTES]
    if narrow and wheel.device.roots.target.architecture != PC:
        sentence = f"{narrow[0].path} is aligned for small pages, and may not load with a Pi 5's 16 KiB pages"
        yield WheelWarning(WarningCode.SMALL_PAGES, f"{sentence}: boot that board with kernel=kernel8.img.")


def _failure_of_check(device: Installation, packages: Sequence[str], attempt: Attempt) -> Diagnosis | None:
    """Run the recipe's check, with all of the wheel's dependencies."""
    device.require_dependencies()
    attempt.log.note("running the recipe's check")
    exit_status, output = run_check(device, packages, attempt.order.recipe.check)
    lines = [one_line(line) for line in output.splitlines() if line.strip()][-50:]
    if lines:
        attempt.log.note("\n".join(lines))
    if not exit_status:
        return None
    summary = one_line(f"The recipe's check failed: {lines[-1] if lines else f'exit status {exit_status}'}")
    advice = "Add what the check needs to the recipe's debian_packages or runtime_packages, or mend it."
    return Diagnosis(Reason.IMPORT_ERROR, summary, advice, tuple(lines[-5:]), "check")
