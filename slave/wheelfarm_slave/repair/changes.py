"""A change to a build is a small recipe. These functions add changes up, and put them into words."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfarm_common.model.build_options import as_variables
from wheelfarm_common.model.builds import BuildOrder
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_slave.building.installation import site_packages
from wheelfarm_slave.sandbox.root import ENVIRONMENT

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


def project_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def stand_ins(requirements: Iterable[str]) -> tuple[str, ...]:
    """The Debian packages that can take the place of some of these build requirements."""
    return tuple(TOOLS_FROM_DEBIAN[x] for x in map(project_of, requirements) if x in TOOLS_FROM_DEBIAN)


def tools_from_debian(recipe: Recipe) -> set[str]:
    """The build requirements that the recipe's Debian packages stand in for."""
    tools = {name for name, package in TOOLS_FROM_DEBIAN.items() if package in recipe.debian_packages}
    return tools - set(map(project_of, recipe.build_requirements))


def with_change(recipe: Recipe, change: Recipe) -> Recipe:
    """Both together, where a tool's wheel replaces Debian's package of it."""
    return without_packages(recipe, stand_ins(change.build_requirements)) | change


def without_packages(recipe: Recipe, names: Collection[str]) -> Recipe:
    return replace(recipe, debian_packages=tuple(x for x in recipe.debian_packages if x not in names))


def describe(change: Recipe) -> str:
    """In a recipe's terms, so that an operator can copy it into one."""
    variables, options = as_variables(change.options)
    parts = [
        *(f"Debian's {name}" for name in change.debian_packages),
        *(f"{name} as in {suite}, built from its source" for name, suite in options.newer_libraries.items()),
        *(f"the build requirement {name}" for name in change.build_requirements),
        *change.constraints,
        *(f"{name}={value}" for name, value in (variables | change.environment).items()),
        *(["the build tools of the release's date"] if change.period_tools else []),
        *options.meson_options,
        *(f"{name} as a link to {existing}" for name, existing in options.links.items()),
    ]
    return ", ".join(parts)


def whole_recipe(order: BuildOrder, change: Recipe) -> Recipe:
    """What a try runs with: the change, and over it the operator's recipe.

    In a change's variables {version} stands for the release's, and in its flags {site_packages} for that.
    """
    site = site_packages(ENVIRONMENT, order.target)
    options = replace(
        change.options,
        c_flags=tuple(flag.replace("{site_packages}", site) for flag in change.options.c_flags),
        cxx_flags=tuple(flag.replace("{site_packages}", site) for flag in change.options.cxx_flags),
    )
    variables = {name: text.replace("{version}", order.version) for name, text in change.environment.items()}
    recipe = replace(change, environment=variables, options=options) | order.recipe
    if recipe.period_tools:
        recipe |= Recipe(constraints=OLDEST_TOOLS)
    return recipe
