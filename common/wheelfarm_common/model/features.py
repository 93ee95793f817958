"""The parts of an order that not every slave understands.

A slave ignores keys that it does not know, so it would build such an order wrongly. It therefore lists its
features in `hello`, and the master gives it only the orders that need no others.
"""

from collections.abc import Callable

from wheelfarm_common.model.builds import BuildOrder

EXAMINE = "examine"
PRIVATE_NAMES = "private-names"

FEATURES: dict[str, Callable[[BuildOrder], object]] = {
    # No order shows this. The master finds out when the build asks for a private name.
    PRIVATE_NAMES: lambda order: False,
    "archives": lambda order: order.target.archives,
    "no-period-tools": lambda order: not order.period_tools_allowed,
    "patches": lambda order: order.recipe.patches,
    "config-settings": lambda order: order.recipe.config_settings,
    "runtime-packages": lambda order: order.recipe.runtime_packages,
    "check": lambda order: order.recipe.check,
    "bundle-libraries": lambda order: order.recipe.bundle_libraries,
    "snapshots": lambda order: order.sdist.snapshot,
    "python-archive": lambda order: order.target.python_archive,
    EXAMINE: lambda order: order.examine,
}
"""Each feature, with the test for whether an order uses it. A slave offers all that its release lists.

Add a line in the change that teaches the slave a new key. The names are stored, so never change one.
"""


def required_features(order: BuildOrder) -> frozenset[str]:
    return frozenset(name for name, is_used in FEATURES.items() if is_used(order))
