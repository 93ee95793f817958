"""A repair: a change to a recipe, with its cause and a sentence that describes it."""

from dataclasses import dataclass, replace

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.model.builds import BuildOrder
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_slave.building.installation import site_packages
from wheelfarm_slave.repair.knowledge import knowledge
from wheelfarm_slave.sandbox.root import ENVIRONMENT

_SEPARATORS = {
    "CFLAGS": " ",
    "CXXFLAGS": " ",
    "LDFLAGS": " ",
    "WHEELFARM_DROP_FLAGS": " ",
    "WHEELFARM_LAST_FLAGS": " ",
    "CPATH": ":",
    "LIBRARY_PATH": ":",
    "PKG_CONFIG_PATH": ":",
}
# setuptools drops Python's own compiler flags once these variables are set.
_PYTHON_FLAGS = dict.fromkeys(("CFLAGS", "CXXFLAGS"), "-O2 -DNDEBUG -fwrapv")


@dataclass(frozen=True)
class Repair:
    change: Recipe
    why: str
    cause: Finding | None = None
    is_guess: bool = False
    """Made on a hint, so that what it adds has yet to prove necessary."""

    @property
    def sentence(self) -> str:
        return f"{self.why.rstrip('.')}. Trying with {describe(self.change)}."


def describe(recipe: Recipe) -> str:
    parts = [
        *(f"Debian's {name}" for name in recipe.debian_packages),
        *(f"the build requirement {name}" for name in recipe.build_requirements),
        *recipe.constraints,
        *(f"{name}={value}" for name, value in recipe.environment.items()),
        *(["the build tools of the release's date"] if recipe.period_tools else []),
    ]
    return ", ".join(parts)


def apply(recipe: Recipe, change: Recipe) -> Recipe:
    """Like `recipe | change`, but flags and search paths add up, and a tool's wheel replaces Debian's."""
    replaced = {knowledge().tools_from_debian.get(name) for name in change.build_requirements}
    recipe = replace(
        recipe, debian_packages=tuple(name for name in recipe.debian_packages if name not in replaced)
    )
    environment = dict(change.environment)
    for name, separator in _SEPARATORS.items():
        if name in environment and name in recipe.environment:
            present, added = recipe.environment[name], environment[name]
            is_present = f"{separator}{added}{separator}" in f"{separator}{present}{separator}"
            environment[name] = present if is_present else f"{present}{separator}{added}"
    return recipe | replace(change, environment=environment)


def whole_recipe(order: BuildOrder, learned: Recipe) -> Recipe:
    """What a try runs with. The operator's values win, and a learned one has its placeholders filled in."""
    site = site_packages(ENVIRONMENT, order.target)
    environment = {
        name: value.replace("{version}", order.version).replace("{site_packages}", site)
        for name, value in learned.environment.items()
        if name in _SEPARATORS or name not in order.recipe.environment
    }
    defaults = {name: flags for name, flags in _PYTHON_FLAGS.items() if name in environment}
    recipe = apply(Recipe(environment=defaults) | order.recipe, Recipe(environment=environment))
    recipe |= replace(learned, environment={})
    return recipe | Recipe(constraints=knowledge().oldest_tools) if recipe.period_tools else recipe
