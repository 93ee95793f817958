"""A SPEC: a project and some of its versions, written as pip takes it."""

import re

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName, canonicalize_name

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import parse_index_requirement

MAX_SPEC_LENGTH = 1000
MAX_NAME_LENGTH = 200


@frozen
class Spec:
    name: NormalizedName
    specifier: SpecifierSet

    @classmethod
    def parse(cls, text: str) -> "Spec":
        remedy = "Write it as pip takes it: name, name==1.2 or 'name>=1,<2'."
        if len(text) > MAX_SPEC_LENGTH:
            raise UsageError(f"A spec may have at most {MAX_SPEC_LENGTH} characters", remedy)
        try:
            requirement = parse_index_requirement(text)
        except ValueError as error:
            raise UsageError(str(error), remedy) from None
        if len(requirement.name) > MAX_NAME_LENGTH:
            raise UsageError(f"A project's name may have at most {MAX_NAME_LENGTH} characters", remedy)
        return cls(canonicalize_name(requirement.name), requirement.specifier)

    def __str__(self) -> str:
        return f"{self.name}{self.specifier}"


# Spellings that installers took before PEP 440 was enforced, and that published wheels still have.
_LEGACY_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=[<>=])\s*['\"]([\w.*+!]+)['\"]", r"\1"),  # >='1.0'
        (r"(?<=[\d*])\s*(?=[<>]|[=!~]=)", ","),  # >=1.0<2
        (r"(?<=\d)(?:\.[xX]\b|\*)", ".*"),  # ==1.x and !=1.0*
        (r"(?:\.\*){2,}", ".*"),  # ==1.*.*
        (r"(~=\s*\d+)(?:\.\*)?(?=\s*(?:[,)]|$))", r"\1.0"),  # ~=1
        (r"([<>]=?|~=)(\s*[\w.!]+?)(?:\.\*|\+[\w.]+)", r"\1\2"),  # >=1.0.* and >=1.0+local
        (r"([<>]=?)\s*dev\b", r"\g<1>0.dev0"),  # >dev
        (r"(\d(?:a|b|rc)\d+)(?:\.0)+\b", r"\1"),  # >=1.0b1.0
        (r"([<>]=?\s*\d+(?:\.\d+)*)[d-qs-z]\b", r"\1"),  # >=2011k
        (r",\s*(?=[,)]|$)", ""),  # >=1.0,
    )
]


def read_requirement(text: str) -> Requirement:
    """A requirement, with any legacy version clause read as it was meant. Raises InvalidRequirement."""
    try:
        return Requirement(text)
    except InvalidRequirement:
        # Some of the patterns take quadratic time.
        if len(text) > MAX_SPEC_LENGTH:
            raise
    return Requirement(_modernised(text))


def _modernised(text: str) -> str:
    start, semicolon, marker = text.partition(";")
    name = re.split(r"[<>=!~]", start, maxsplit=1)[0]
    clauses = start[len(name) :].rstrip()
    for pattern, replacement in _LEGACY_SPELLINGS:
        clauses = pattern.sub(replacement, clauses)
    return name + clauses + semicolon + marker
