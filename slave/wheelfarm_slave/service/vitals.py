"""What a slave tells the master about its machine."""

import os
from pathlib import Path

from wheelfarm_common.hardware import free_disk_mb, memory_figure_mb
from wheelfarm_common.messages import Vitals

_THERMOMETER = Path("/sys/class/thermal/thermal_zone0/temp")


def _temperature() -> float | None:
    try:
        return int(_THERMOMETER.read_text()) / 1000
    except (OSError, ValueError):
        return None


def read_vitals(cache: Path, min_free_mb: int, paused: str | None, paused_targets: dict[str, str]) -> Vitals:
    free_mb = free_disk_mb(cache)
    if free_mb < min_free_mb:
        paused = f"The disk of {cache} has under {min_free_mb} MiB free. Make room."
    load, memory_mb = round(os.getloadavg()[0], 2), memory_figure_mb("MemAvailable")
    return Vitals(load, memory_mb, free_mb, _temperature(), paused, paused_targets)
