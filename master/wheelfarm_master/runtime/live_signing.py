"""Signing the provenance of wheels as they are published, for a web process that may not read the key."""

import logging
import threading

from wheelfarm_common.model.errors import FarmError
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.provenance import farm_signer, sign_some

_log = logging.getLogger(__name__)

_LOOK_SECONDS = 1


def keep_wheels_signed(farm: Farm, stopping: threading.Event) -> None:
    while not stopping.is_set():
        try:
            if sign_some(farm.database, farm_signer(farm.database, farm.settings.home)):
                continue
        except (*OUTAGES, FarmError, OSError) as error:
            _log.debug("Signing waits: %s", error)
        stopping.wait(_LOOK_SECONDS)
