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


def read_vitals(cache: Path, min_free_mb: int, fault: str | None) -> Vitals:
    """`fault` is what last kept this machine from building, while the slave still waits that out."""
    free_mb = free_disk_mb(cache)
    if free_mb < min_free_mb:
        fault = f"The disk of {cache} has under {min_free_mb} MiB free. Make room."
    return Vitals(
        round(os.getloadavg()[0], 2), memory_figure_mb("MemAvailable"), free_mb, _temperature(), fault
    )
