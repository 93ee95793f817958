"""Taking a target's roots and lists from the master, whose machine makes them far sooner than a Pi."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from wheelfarm_common.model.builds import BuildOrder
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.records import to_json
from wheelfarm_common.protocol.packs import Pack
from wheelfarm_slave.roots.cache import Cache, cache_key
from wheelfarm_slave.roots.packs import unpack_entry

_DAY = 86400


class PackSource(Protocol):
    def packs(self) -> Sequence[Pack]:
        """Those of the order's target. The first call waits while the master's machine makes them."""

    def fetch(self, stored: Pack, destination: Path) -> None: ...


def take_packs(order: BuildOrder, cache: Cache, master: PackSource, progress: Callable[[str], None]) -> None:
    """Fill the cache. The build itself makes whatever did not come."""
    target = order.target
    # Roots are renewed with `updated_to`, and the Contents lists at the start of a day.
    asked = cache_key("asked for packs", to_json(target), order.updated_to, int(time.time() // _DAY))
    if cache.recall(asked, _DAY) is not None:
        return
    progress(f"waiting for the master to prepare {target.name}")
    missing = [pack for pack in master.packs() if not cache.find(pack.kind, pack.key)]
    missing.sort(key=lambda pack: -pack.size)
    if missing:
        megabytes = sum(pack.size for pack in missing) / 1e6
        progress(f"taking {megabytes:.0f} MB of roots and lists for {target.name} from the master")

    def take(pack: Pack) -> None:
        try:
            unpack_entry(cache, pack, target, master.fetch)
        except FarmError as error:
            progress(f"going on without a part of them. {error.cause}")

    # One is unpacked while the next arrives.
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(take, missing))
    cache.remember(asked, "")
