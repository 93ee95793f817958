"""A recipe: what a build needs beyond its sdist. Repairs find one, and an operator can write one."""

import re
from dataclasses import field, replace

from packaging.requirements import InvalidRequirement, Requirement

from wheelfarm_common.model.build_options import BuildOptions, as_variables, read_variables
from wheelfarm_common.model.frozen import frozen

DEBIAN_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]{1,127}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def parse_index_requirement(text: str) -> Requirement:
    """A requirement that an index can meet. One that names a URL is refused."""
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError):
        raise ValueError(f"{text!r} is not a requirement such as name or name<2") from None
    if requirement.url:
        raise ValueError(f"{text!r} names a URL, and the farm takes packages only from its index")
    return requirement


def check_debian_packages(names: tuple[str, ...]) -> None:
    for name in names:
        if not DEBIAN_PACKAGE.fullmatch(name):
            raise ValueError(f"{name!r} is not the name of a Debian package")


@frozen
class Patch:
    name: str
    """As the recipe file spells it."""
    text: str


@frozen
class Recipe:
    debian_packages: tuple[str, ...] = ()
    build_requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    period_tools: bool = False
    """Take build requirements as they were on the release's date."""
    timeout: int | None = None
    memory_mb: int | None = None
    """The least memory that a slave must have for this build."""
    patches: tuple[Patch, ...] = ()
    config_settings: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For the backend. It gets a single value as text, and several as a list."""
    runtime_packages: tuple[str, ...] = ()
    """Debian packages that a device needs, besides those that the farm finds."""
    check: str = ""
    """Python source that must succeed with the wheel, on a system like a fresh device."""
    bundle_libraries: bool | None = None
    """None leaves it to the farm's setting."""
    options: BuildOptions = field(default_factory=BuildOptions)

    def __post_init__(self) -> None:
        check_debian_packages((*self.debian_packages, *self.runtime_packages, *self.options.newer_libraries))
        for name in self.config_settings:
            if not name or "=" in name:
                raise ValueError(f"{name!r} can't be a key of config_settings")
        for text in (*self.build_requirements, *self.constraints):
            parse_index_requirement(text)
        for name in self.environment:
            if not _VARIABLE.fullmatch(name):
                raise ValueError(f"{name!r} is not the name of an environment variable")

    def __bool__(self) -> bool:
        return self != Recipe()

    def __or__(self, other: "Recipe") -> "Recipe":
        """Both recipes together. Where only one value fits, the right-hand one wins."""
        return Recipe(
            debian_packages=tuple(dict.fromkeys(self.debian_packages + other.debian_packages)),
            build_requirements=tuple(dict.fromkeys(self.build_requirements + other.build_requirements)),
            constraints=tuple(dict.fromkeys(self.constraints + other.constraints)),
            environment=self.environment | other.environment,
            period_tools=self.period_tools or other.period_tools,
            timeout=other.timeout or self.timeout,
            memory_mb=other.memory_mb or self.memory_mb,
            patches=tuple(dict.fromkeys(self.patches + other.patches)),
            config_settings=self.config_settings | other.config_settings,
            runtime_packages=tuple(dict.fromkeys(self.runtime_packages + other.runtime_packages)),
            check=other.check or self.check,
            bundle_libraries=self.bundle_libraries
            if other.bundle_libraries is None
            else other.bundle_libraries,
            options=self.options | other.options,
        )

    def with_variables_read(self) -> "Recipe":
        """With typed options in place of the variables that are instructions to the slave."""
        options, environment = read_variables(self.environment)
        return replace(self, environment=environment, options=self.options | options)

    def with_meson_options_set(self) -> "Recipe":
        """With meson's options among the backend's settings, before those that are there."""
        if not self.options.meson_options:
            return self
        arguments = (*self.options.meson_options, *self.config_settings.get("setup-args", ()))
        settings = self.config_settings | {"setup-args": arguments}
        return replace(self, config_settings=settings, options=replace(self.options, meson_options=()))

    def as_written(self) -> "Recipe":
        """In the terms of a recipe file."""
        variables, options = as_variables(self.options)
        return replace(
            self, environment=variables | self.environment, options=options
        ).with_meson_options_set()
