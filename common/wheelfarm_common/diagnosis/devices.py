"""The diagnosis of a log that someone pasted from a device, with advice that they can follow there."""

import functools
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from wheelfarm_common.diagnosis.findings import QUOTES, Finding, explain
from wheelfarm_common.diagnosis.rulebook import Lack, Rule, read_data, rules
from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.recipes import DEBIAN_PACKAGE
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line

CONTEXT_TRIGGERS = frozenset(
    {"#include", "versions", "build", "setup.py", "egg_info", "metadata", "pip subprocess"}
)
_BUILD_STARTS = re.compile(
    r"Building (?:wheels? for|editable)|Getting requirements to|Preparing (?:wheel |editable )?metadata"
    r"|[/ '\"]setup\.py\b|\begg_info\b|metadata-generation-failed|build backend"
    r"|/pip-build-env|build_meta|Failed to build"
)
_BUILD_REQUIREMENTS_FAIL = re.compile(r"build dependencies.*(?:error|did not run)|pip subprocess to install")
_QUOTED_INCLUDE = re.compile(r'#\s*include\s+"([^"]{1,200})"')
_VERSIONS = re.compile(r"satisfies the requirement (?P<asked>\S+).*\(from versions: ?(?P<versions>[^)]*)")
_OTHER_PYTHON = re.compile(r"Ignored the following versions that require a different python version: (.*)")
_NO_MATCH = "unsatisfied-requirement"
_LISTED_VERSIONS = 5
_MAX_INCLUDES = 1000


@functools.cache
def device_rules() -> tuple[Rule, ...]:
    """The build rules, with each device rule in its place among them."""
    added = [
        from_json(Rule, {"name": name, **table}) for name, table in read_data("device/rules.toml").items()
    ]
    return tuple(each for rule in rules() for each in (*(a for a in added if a.before == rule.name), rule))


@dataclass
class LogContext:
    """What a log says beside its findings, which changes their meaning."""

    has_build: bool = False
    has_traceback: bool = False
    build_requirements_failed: bool = False
    quoted_includes: set[str] = field(default_factory=set)
    asked: str = ""
    versions: tuple[str, ...] = ()
    """Those that pip could have installed instead of the `asked` requirement."""
    for_other_pythons: str = ""

    def read(self, line: str) -> None:
        self.has_build |= bool(_BUILD_STARTS.search(line))
        self.has_traceback |= line.startswith("Traceback (most recent call last)")
        self.build_requirements_failed |= bool(_BUILD_REQUIREMENTS_FAIL.search(line))
        if (include := _QUOTED_INCLUDE.search(line)) and len(self.quoted_includes) < _MAX_INCLUDES:
            self.quoted_includes.add(include[1])
        if listed := _VERSIONS.search(line):
            self.asked = listed["asked"]
            self.versions = tuple(re.findall(r"(\d[\w.!+]*)(?:,|$)", listed["versions"]))
        if ignored := _OTHER_PYTHON.search(line):
            self.for_other_pythons = ignored[1]


def diagnose_on_device(findings: Sequence[Finding], context: LogContext) -> Diagnosis:
    applicable = [each for each in findings if not (each.rule.outside_builds and context.has_build)]
    if not applicable:
        return explain(())
    first = applicable[0]
    first = next((each for each in applicable if first.rule.name in each.rule.explains), first)
    if first.rule.name == _NO_MATCH and not context.build_requirements_failed:
        return _no_release(first, context)
    is_about_tools = first.rule.reason is Reason.INCOMPATIBLE_BUILD_TOOL and not first.rule.before
    if is_about_tools and context.has_traceback and not context.has_build:
        return _at_run_time(first)
    diagnosis = _for_device(first)
    if first.rule.lack is Lack.HEADER and _is_own_header(first.subject or "", context):
        return replace(
            diagnosis,
            reason=Reason.INCOMPLETE_SDIST,
            summary=f"The header {first.subject} is the project's own, and its source archive lacks it.",
            advice=read_data("device/advice.toml")["reasons"][Reason.INCOMPLETE_SDIST],
        )
    return diagnosis


def _for_device(finding: Finding) -> Diagnosis:
    rule, texts = finding.rule, read_data("device/advice.toml")
    advice = rule.advice if rule.before else texts["rules"].get(rule.name) or texts["reasons"][rule.reason]
    advice = advice.replace("{memory}", texts["memory"])
    summary = texts["summaries"].get(rule.name, rule.summary)
    diagnosis = replace(finding, rule=replace(rule, summary=summary, advice=advice)).diagnosis
    if "{install}" in advice:
        return replace(diagnosis, advice=install_advice(finding.subject or "", rule.lack))
    return diagnosis


def _at_run_time(finding: Finding) -> Diagnosis:
    """An installed package can miss a part of setuptools or NumPy, just as a build script can."""
    advice = read_data("device/advice.toml")["running"]
    return Diagnosis(
        Reason.IMPORT_ERROR,
        f"An installed package does not work with what is installed beside it: {finding.evidence[0]}",
        advice.get(finding.rule.name, advice["other"]),
        finding.evidence,
    )


def _no_release(finding: Finding, context: LogContext) -> Diagnosis:
    """pip found nothing to install of a requirement that the user or a package asked for."""
    name, asked = finding.subject or "", one_line(context.asked, 200) or finding.subject
    pinned = re.search(r"==([\w.!+]+)", context.asked)
    is_for_another_python = (
        f"{pinned[1]} Requires-Python" in context.for_other_pythons
        if pinned
        else bool(context.for_other_pythons) and not context.versions
    )
    if context.versions:
        newest = ", ".join(context.versions[: -_LISTED_VERSIONS - 1 : -1])
        advice = f"This device can have {name} {one_line(newest)}. Ask for one of those."
    else:
        advice = (
            f"Check the spelling. If it is right, {name} has no source archive and no wheel for this Python"
            " and processor. Many such projects support only a 64-bit system."
        )
    if is_for_another_python:
        summary = f"{asked} needs another version of Python than this device has."
        advice = advice if context.versions else "Use a Python that it supports: the log lists them."
        return Diagnosis(Reason.UNSUPPORTED_PYTHON, summary, advice, finding.evidence, name)
    summary = f"The index has no release of {asked} that this device can install."
    return Diagnosis(Reason.NO_SDIST, summary, advice, finding.evidence, name)


def _is_own_header(header: str, context: LogContext) -> bool:
    """Many projects put a library's header in quotes too, so its name must also look private."""
    looks_private = re.match(r"[._]|src/|.*(?:config|version|_api|_internal|_private|generated)\w*\.", header)
    return header in context.quoted_includes and bool(looks_private) and not _known("building", header)


def install_advice(subject: str, lack: Lack | None) -> str:
    """The apt command for what a log misses. A package that the table does not know is never guessed."""
    is_shared = ".so" in subject
    if packages := _known_packages(subject, lack):
        return f"Run `sudo apt install {' '.join(packages)}`, and try again."
    search = "`sudo apt install apt-file && sudo apt-file update && apt-file search {}`"
    if not subject or " " in subject:
        return "Install the -dev packages of the libraries that it names, with `sudo apt install`."
    wanted = f"lib{subject}.so" if lack is Lack.LIBRARY and not is_shared else subject
    finder = search.format(shlex.quote(f"{wanted}.pc" if lack is Lack.PKG_CONFIG else wanted))
    older = " If no package has it, the wheel is for another Debian release." if is_shared else ""
    return f"Install the Debian package that holds it, which {finder} names.{older}"


def _known_packages(subject: str, lack: Lack | None) -> list[str]:
    if lack is Lack.WORDS:
        words = re.findall(r"[\w+-]+(?:\.[\w+-]+)*", subject.translate(QUOTES))
        return list(dict.fromkeys(filter(None, (_known("building", word) for word in words))))
    if subject.endswith("-dev") and DEBIAN_PACKAGE.fullmatch(subject):
        return [subject]
    if ".so" in subject:
        found = _known("running", subject) or _known("running", subject.partition(".so")[0] + ".so")
    else:
        found = _known("building", subject) or _known("running", subject)
    return [found] if found else []


def _known(table: str, subject: str) -> str | None:
    name = subject.lower()
    spellings = (name, name.partition("/")[0] + "/", name.removeprefix("lib"))
    packages = read_data("device/packages.toml")[table]
    return next(
        (package for each in spellings for package in packages if each in packages[package].split()), None
    )
