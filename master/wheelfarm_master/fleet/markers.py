"""Environment markers, evaluated for a target and never for this machine."""

from collections.abc import Collection
from typing import Any

from packaging.markers import Marker

from wheelfarm_common.targets import Target


def applies(
    marker: Marker | str | None, target: Target, extras: Collection[str] = (), groups: Collection[str] = ()
) -> bool:
    """Whether a marker holds on the target. A ValueError says that it is malformed or compares nonsense."""
    if not marker:
        return True
    values: dict[str, Any] = {"extras": frozenset(extras), "dependency_groups": frozenset(groups)}
    try:
        parsed = Marker(marker) if isinstance(marker, str) else marker
        return any(parsed.evaluate(values | target.markers | {"extra": extra}) for extra in extras or [""])
    except (ValueError, KeyError, TypeError, AssertionError, RecursionError):
        raise ValueError(f"the marker {str(marker)[:200]!r} can't be evaluated") from None
