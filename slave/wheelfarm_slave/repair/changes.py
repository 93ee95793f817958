"""What a repair changes about a build, as a typed value.

Recipes hold some of these changes as environment variables: that is how operators write them, how the master
stores what was learned, and how slaves of every version read it. `from_recipe` and `to_recipe` convert.
"""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from wheelfarm_common.model.builds import BuildOrder
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_slave.building.installation import site_packages
from wheelfarm_slave.sandbox.root import ENVIRONMENT

# Fields whose values add up: the variable of each, and what separates its items.
_LISTS = {
    "c_flags": ("CFLAGS", " "),
    "cxx_flags": ("CXXFLAGS", " "),
    "link_flags": ("LDFLAGS", " "),
    "dropped_flags": ("WHEELFARM_DROP_FLAGS", " "),
    "last_flags": ("WHEELFARM_LAST_FLAGS", " "),
    "include_path": ("CPATH", ":"),
    "library_path": ("LIBRARY_PATH", ":"),
    "pkg_config_path": ("PKG_CONFIG_PATH", ":"),
}
# Fields that are on or off: the variable of each, and the value that turns it on.
_SWITCHES = {
    "one_job": ("WHEELFARM_JOBS", "1"),
    "as_pi": ("WHEELFARM_AS_PI", "1"),
    "emulated_only": ("WHEELFARM_NATIVE_TOOLS", "0"),
    "lenient_patch": ("WHEELFARM_LENIENT_PATCH", "1"),
    "regenerate_cython": ("CYTHON_FORCE_REGEN", "1"),
    "fetch_crates": ("CARGO_NET_OFFLINE", "true"),
}
_ON_WITH_ANY_VALUE = ("regenerate_cython", "fetch_crates")
_SEPARATORS = dict(_LISTS.values())
# setuptools drops Python's own compiler flags once these variables are set.
_PYTHON_FLAGS = dict.fromkeys(("CFLAGS", "CXXFLAGS"), "-O2 -DNDEBUG -fwrapv")

OLDEST_TOOLS = (
    "setuptools>=42",
    "setuptools>=66.1; python_version >= '3.12'",
    "wheel>=0.34",
    "Cython>=0.29.33",
    "Cython>=3.0.11; python_version >= '3.13'",
    "pybind11>=2.10",
)
"""However old a release is, the tools of its date are no older than these, which the target's Python runs."""

TOOLS_FROM_DEBIAN = {"cmake": "cmake", "ninja": "ninja-build", "patchelf": "patchelf", "swig": "swig"}
"""Build requirements that only wrap a program. Where one has no wheel, Debian's package takes its place."""


@dataclass(frozen=True)
class Change:
    """In flags and variables, {version} stands for the release's, and {site_packages} for that folder."""

    debian_packages: tuple[str, ...] = ()
    build_requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    period_tools: bool = False
    """Take build requirements as they were on the release's date."""
    variables: dict[str, str] = field(default_factory=dict)
    """For the project's build script and its tools. The farm does not read them."""
    c_flags: str = ""
    cxx_flags: str = ""
    link_flags: str = ""
    dropped_flags: str = ""
    """Shell patterns for flags that the compilers are to ignore."""
    last_flags: str = ""
    """Flags that come after the build script's own."""
    include_path: str = ""
    library_path: str = ""
    pkg_config_path: str = ""
    one_job: bool = False
    as_pi: bool = False
    """Show the build the files by which a script recognises a Raspberry Pi."""
    emulated_only: bool = False
    """Use none of this machine's own tools for an emulated target."""
    lenient_patch: bool = False
    """Have the `patch` program pass over files that the sdist lacks."""
    regenerate_cython: bool = False
    """Have Cython write again the sources that an older Cython generated."""
    fetch_crates: bool = False
    # A recipe has no place for the rest that every slave understands, so each attempt finds them anew.
    meson_options: tuple[str, ...] = ()
    links: dict[str, str] = field(default_factory=dict)
    """Names to add to the source tree, each for a file or folder that is there."""

    def __bool__(self) -> bool:
        return self != Change()

    def __add__(self, other: "Change") -> "Change":
        """Both changes. Flags and search paths add up, and a tool's wheel replaces Debian's package of it."""
        replaced = {TOOLS_FROM_DEBIAN.get(name) for name in other.build_requirements}
        kept = self.without_packages(replaced)
        return Change(
            **{
                each.name: _combined(each.name, getattr(kept, each.name), getattr(other, each.name))
                for each in dataclasses.fields(self)
            }
        )

    def without_packages(self, names: Collection[str | None]) -> "Change":
        return replace(self, debian_packages=tuple(x for x in self.debian_packages if x not in names))

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> "Change":
        variables = dict(recipe.environment)
        fields: dict[str, Any] = {name: variables.pop(variable, "") for name, (variable, _) in _LISTS.items()}
        for name, (variable, on) in _SWITCHES.items():
            value = variables.get(variable)
            fields[name] = value == on or (value is not None and name in _ON_WITH_ANY_VALUE)
            if value == on:
                del variables[variable]
        return cls(
            recipe.debian_packages,
            recipe.build_requirements,
            recipe.constraints,
            recipe.period_tools,
            variables,
            **fields,
        )

    def to_recipe(self) -> Recipe:
        lists = {variable: value for name, (variable, _) in _LISTS.items() if (value := getattr(self, name))}
        switches = {variable: on for name, (variable, on) in _SWITCHES.items() if getattr(self, name)}
        return Recipe(
            debian_packages=self.debian_packages,
            build_requirements=self.build_requirements,
            constraints=self.constraints,
            environment=lists | switches | self.variables,
            period_tools=self.period_tools,
        )


def describe(change: Change) -> str:
    """In a recipe's terms, so that an operator can copy it into one."""
    parts = [
        *(f"Debian's {name}" for name in change.debian_packages),
        *(f"the build requirement {name}" for name in change.build_requirements),
        *change.constraints,
        *(f"{name}={value}" for name, value in change.to_recipe().environment.items()),
        *(["the build tools of the release's date"] if change.period_tools else []),
        *change.meson_options,
        *(f"{name} as a link to {existing}" for name, existing in change.links.items()),
    ]
    return ", ".join(parts)


def whole_recipe(order: BuildOrder, change: Change) -> Recipe:
    """What a try runs with. The operator's values win, and the change has its placeholders filled in."""
    site, learned = site_packages(ENVIRONMENT, order.target), change.to_recipe()
    environment = dict(order.recipe.environment)
    for name, template in learned.environment.items():
        value = template.replace("{version}", order.version).replace("{site_packages}", site)
        if name in _SEPARATORS:
            present = environment.get(name, _PYTHON_FLAGS.get(name, ""))
            environment[name] = _joined(present, value, _SEPARATORS[name])
        else:
            environment.setdefault(name, value)
    recipe = order.recipe | replace(learned, environment=environment)
    if change.meson_options:
        options = (*change.meson_options, *recipe.config_settings.get("setup-args", ()))
        recipe |= Recipe(config_settings={"setup-args": options})
    return recipe | Recipe(constraints=OLDEST_TOOLS) if recipe.period_tools else recipe


def _combined(name: str, one: Any, other: Any) -> Any:
    if name in _LISTS:
        return _joined(one, other, _LISTS[name][1])
    return tuple(dict.fromkeys(one + other)) if isinstance(one, tuple) else one | other


def _joined(present: str, added: str, separator: str) -> str:
    if f"{separator}{added}{separator}" in f"{separator}{present}{separator}":
        return present
    return separator.join(filter(None, (present, added)))
