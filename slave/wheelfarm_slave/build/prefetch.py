"""Getting the next job ready while the current one builds."""

import os
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from wheelfarm_common.builds import BuildOrder
from wheelfarm_common.errors import FarmError
from wheelfarm_slave.build.attempt import Attempt
from wheelfarm_slave.build.downloads import Downloads
from wheelfarm_slave.build.sdists import keep_sdist
from wheelfarm_slave.slot import Slot


def prefetch(order: BuildOrder, slot: Slot) -> None:
    """Put the order's sdist, root, layers and environment in the cache. No code of the package runs.

    It writes in the slot's workspace but not in its log. A failure is left for the attempt to report.
    """
    with (
        suppress(FarmError),
        Attempt(order, replace(slot, log=Path(os.devnull))) as attempt,
        closing(Downloads(order.upstream)) as downloads,
    ):
        keep_sdist(order, downloads, attempt.roots.cache)
        attempt.prepare(order.learned | order.recipe)
