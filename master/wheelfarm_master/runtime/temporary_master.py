"""The process of a temporary farm: a master and one local slave, for as long as a command waits for them."""

import logging
import signal
import sys
import time

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.errors import FarmError
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.farm import Farm, open_farm
from wheelfarm_master.runtime.local_slaves import LocalSlaves
from wheelfarm_master.runtime.master import Master
from wheelfarm_master.runtime.temporary_farm import RunFolder

_CHECK_SECONDS = 0.04


def serve_while_wanted(farm: Farm) -> None:
    folder = RunFolder(farm.settings.home)
    wanted = folder.wanted_targets()
    # The slave offers every target, since a later command may want another. Only wanted ones are claimed.
    with (
        Master(farm, Address("127.0.0.1", 0), only_targets=lambda: wanted) as master,
        LocalSlaves(farm, master, 1, quiet=True) as local_slaves,
    ):
        while wanted := folder.wanted_targets():
            local_slaves.supervise()
            if not local_slaves.has_master:
                folder.serving.unlink(missing_ok=True)
            elif not folder.serving.exists():
                folder.serving.touch()
            time.sleep(_CHECK_SECONDS)


def main() -> None:
    # Leaving by an exception stops the slave and the database in order.
    signal.signal(signal.SIGTERM, lambda _number, _frame: sys.exit(0))
    # The commands' own progress says all that this master would.
    logging.getLogger("wheelfarm_master").setLevel(logging.ERROR)
    try:
        with open_farm(load_settings()) as farm:
            serve_while_wanted(farm)
    except (FarmError, OSError) as error:
        sys.exit(str(error))
