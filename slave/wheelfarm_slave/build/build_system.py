"""What an sdist says about how it is built: the [build-system] table, with PEP 517's defaults."""

import tomllib
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement

from wheelfarm_common.text import one_line, without_credentials
from wheelfarm_slave.build.errors import InvalidBuildSystemError, UrlRequirementError

MAX_REQUIREMENTS = 200
_REMEDY = "Only a new release can mend that."


@dataclass(frozen=True)
class BuildSystem:
    requires: tuple[str, ...] = ("setuptools>=40.8.0",)
    backend: str = "setuptools.build_meta:__legacy__"
    backend_path: tuple[str, ...] = ()


def parse_build_system(pyproject: bytes | None) -> BuildSystem:
    try:
        table = tomllib.loads((pyproject or b"").decode("utf-8-sig")).get("build-system")
    except (ValueError, RecursionError) as error:
        raise InvalidBuildSystemError(
            f"pyproject.toml is not valid: {one_line(str(error))}", _REMEDY
        ) from None
    if table is None:
        return BuildSystem()
    if not isinstance(table, dict) or not isinstance(table.get("build-backend", ""), str):
        raise InvalidBuildSystemError("pyproject.toml has a malformed [build-system] table", _REMEDY)
    requires = requirement_list(table.get("requires"), "build-system.requires in pyproject.toml")
    if "build-backend" not in table:
        return BuildSystem((*requires, *BuildSystem.requires))
    backend_path = requirement_list(table.get("backend-path", []), "backend-path in pyproject.toml")
    return BuildSystem(requires, table["build-backend"], backend_path)


def requirement_list(value: object, origin: str) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise InvalidBuildSystemError(f"{origin} is not a list of strings", _REMEDY)
    if len(value) > MAX_REQUIREMENTS:
        raise InvalidBuildSystemError(f"{origin} has more than {MAX_REQUIREMENTS} entries", _REMEDY)
    return tuple(value)


def applicable_requirement(text: str, markers: dict[str, str], extra: str = "") -> Requirement | None:
    """The requirement, or None if its marker leaves it out on the target. One with a URL is refused."""
    shown = one_line(without_credentials(text), 200)
    try:
        requirement = Requirement(text)
        if requirement.marker and not requirement.marker.evaluate({**markers, "extra": extra}):
            return None
    except (InvalidRequirement, ValueError, KeyError, RecursionError):
        if "://" in text:
            raise UrlRequirementError(shown) from None
        raise InvalidBuildSystemError(f"The build requirement {shown!r} is malformed", _REMEDY) from None
    if requirement.url:
        raise UrlRequirementError(shown)
    return requirement
