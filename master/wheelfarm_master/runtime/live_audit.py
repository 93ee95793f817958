"""Auditing the whole farm every day, for the pages and the metrics."""

import logging
import threading
import time

from wheelfarm_common.model.errors import FarmError
from wheelfarm_master.audits.records import last_audit
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.farm import Farm
from wheelfarm_master.operations.auditing import AuditOptions, audit_farm

_log = logging.getLogger(__name__)

_PERIOD_SECONDS = 24 * 3600
_LOOK_SECONDS = 1800


def keep_audit_current(farm: Farm, stopping: threading.Event) -> None:
    """The last audit is on record, so a master that restarts often does not download the feeds each time."""
    while not stopping.is_set():
        try:
            with farm.database.connect() as connection:
                last = last_audit(connection)
            if last is None or abs(time.time() - last.finished) >= _PERIOD_SECONDS:
                audit = audit_farm(farm, AuditOptions(), (), _log.info)
                _log.info("Audited %d wheels: %d findings", audit.wheels, len(audit.findings))
        except (*OUTAGES, FarmError, OSError) as error:
            _log.warning("The audit failed, and will be tried again: %s", getattr(error, "orig", error))
        stopping.wait(_LOOK_SECONDS)
