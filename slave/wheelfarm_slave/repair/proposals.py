"""Which repairs a failed try calls for, most promising first."""

import itertools
import re
from collections.abc import Callable, Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason
from wheelfarm_slave.repair.changes import Repair
from wheelfarm_slave.repair.debian import Suppliers
from wheelfarm_slave.repair.knowledge import knowledge
from wheelfarm_slave.repair.obstacles import INT_LENGTHS, NEWER_PROCESSOR
from wheelfarm_slave.repair.outcome import Outcome

_FINDINGS_PER_RULE = 3
_MAX_SWITCHES = 8
_HINTS_MAY_HELP = (
    Reason.UNKNOWN,
    Reason.MISSING_SYSTEM_PACKAGE,
    Reason.MISSING_BUILD_REQUIREMENT,
    Reason.INCOMPLETE_SDIST,
    Reason.NEEDS_NETWORK,
)
# -march=native means ARMv8 on a Pi 3 or later, under a 32-bit system too.
_PLAIN_PROCESSOR = Recipe(environment={"WHEELFARM_DROP_FLAGS": "-march=* -mcpu=* -mfpu=*armv8"})
_FIND_LIBRARY = re.compile(r"""find_library\(\s*['"]([\w.+-]+)['"]""")
_HARDWARE_FILE = re.compile(r"/proc/cpuinfo|/proc/device-tree|/sys/firmware/devicetree|/etc/rpi-issue")
_QUOTED_VARIABLE = re.compile(r"""['"]([A-Z][A-Z0-9_]{3,60})['"]""")
_APT_COMMAND = re.compile(r"\bapt(?:-get|itude)? +(?:-\S+ +)*install((?:[ \t]+[\w.+-]+|[ \t]*\\\r?\n)+)")


def project_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def tools_provided(recipe: Recipe) -> set[str]:
    """The build requirements that the recipe's Debian packages stand in for."""
    tools = {
        name for name, package in knowledge().tools_from_debian.items() if package in recipe.debian_packages
    }
    return tools - set(map(project_of, recipe.build_requirements))


def stand_ins(needs: tuple[str, ...]) -> tuple[str, ...]:
    tools = knowledge().tools_from_debian
    return tuple(tools[name] for name in map(project_of, needs) if name in tools)


def propose(outcome: Outcome, suppliers: Suppliers, instructions: Callable[[], str]) -> Iterator[Repair]:
    """`instructions` gives the sdist's README and those of its files that say what it needs."""
    if packages := stand_ins(outcome.needs):
        yield Repair(Recipe(debian_packages=packages), "A build tool has no wheel for the target")
    if outcome.diagnosis and outcome.diagnosis.reason is Reason.OUT_OF_MEMORY:
        yield Repair(Recipe(environment={"WHEELFARM_JOBS": "1"}), outcome.diagnosis.summary)
        return
    if outcome.diagnosis == INT_LENGTHS:
        flags = dict.fromkeys(("CFLAGS", "CXXFLAGS"), "-DPY_SSIZE_T_CLEAN=")
        yield Repair(Recipe(environment=flags), INT_LENGTHS.summary)
    if outcome.diagnosis and outcome.diagnosis.subject == NEWER_PROCESSOR:
        yield Repair(_PLAIN_PROCESSOR, outcome.diagnosis.summary)
    takes_hints = (
        not outcome.wheels and outcome.diagnosis is not None and outcome.diagnosis.reason in _HINTS_MAY_HELP
    )
    for rule, findings in itertools.groupby(outcome.findings, key=lambda finding: finding.rule):
        is_hint = rule.reason is Reason.UNKNOWN
        if takes_hints or not is_hint or rule.name in knowledge().remedies:
            for finding in itertools.islice(findings, _FINDINGS_PER_RULE):
                for change in _changes(finding, suppliers):
                    yield Repair(
                        change, finding.diagnosis.summary, finding, is_hint or rule.lack is Lack.WORDS
                    )
    if switches := _switches(outcome, instructions):
        yield Repair(Recipe(environment=switches), "The sdist offers a switch", is_guess=True)
    if takes_hints and _HARDWARE_FILE.search(instructions()):
        for change in knowledge().remedies["needs-a-pi"]:
            yield Repair(change, "The sdist's code looks at the hardware", is_guess=True)
    for change in _libraries_sought(instructions(), suppliers) if takes_hints else ():
        yield Repair(change, "The sdist's code looks for a library", is_guess=True)
    if takes_hints and (packages := _recommended_packages(instructions(), suppliers)):
        why = "The sdist's instructions name Debian packages"
        yield Repair(Recipe(debian_packages=packages), why, is_guess=True)


def _changes(finding: Finding, suppliers: Suppliers) -> Iterator[Recipe]:
    yield from knowledge().remedies.get(finding.rule.name, ())
    if finding.subject is None or finding.rule.lack is None:
        return
    if finding.rule.lack is not Lack.MODULE:
        yield from suppliers.of(finding.rule.lack, finding.subject)
    elif project := _curated_project(finding.subject):
        yield Recipe(build_requirements=(project,))


def _curated_project(name: str) -> str | None:
    """By the name of a module, or by its own name where a build script tries to install it."""
    projects = knowledge().projects_by_import
    by_own_name = {canonicalize_name(project): project for project in projects.values()}
    return projects.get(name) or by_own_name.get(canonicalize_name(name))


def _switches(outcome: Outcome, instructions: Callable[[], str]) -> dict[str, str]:
    if outcome.diagnosis is None or not (pattern := knowledge().switches.get(outcome.diagnosis.reason)):
        return {}
    names = [name for name in _QUOTED_VARIABLE.findall(instructions()) if re.fullmatch(pattern, name)]
    return dict.fromkeys(names[:_MAX_SWITCHES], "1")


def _libraries_sought(instructions: str, suppliers: Suppliers) -> Iterator[Recipe]:
    for name in dict.fromkeys(_FIND_LIBRARY.findall(instructions)[:_FINDINGS_PER_RULE]):
        yield from suppliers.of(Lack.LIBRARY, name)[:1]


def _recommended_packages(instructions: str, suppliers: Suppliers) -> tuple[str, ...]:
    names = [word for words in _APT_COMMAND.findall(instructions) for word in words.split()]
    wanted = [name for name in dict.fromkeys(names) if name.endswith("-dev") and suppliers.has_package(name)]
    return tuple(wanted[:12])
