"""The files by which a build script knows a Raspberry Pi, for one that refuses to run on anything else."""

from pathlib import Path

from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_slave.sandbox.isolation import DISPLACED_PROC, Mount

MODEL = "Raspberry Pi 3 Model B Rev 1.2"
"""The oldest board that runs both 32-bit and 64-bit systems."""
WARNING = WheelWarning(
    WarningCode.ASSUMED_BOARD,
    f"It was built as for a {MODEL}: on another board, check that it works before you rely on it.",
)

_TREE = "sys/firmware/devicetree/base"
# The processor's part number is left out, or -march=native would compile for more than the target has.
_FILES = {
    "proc/cpuinfo": "processor\t: 0\nmodel name\t: ARMv7 Processor rev 4 (v7l)\n\n"
    f"Hardware\t: BCM2835\nRevision\t: a02082\nSerial\t\t: 0000000000000000\nModel\t\t: {MODEL}\n",
    f"{_TREE}/model": f"{MODEL}\0",
    f"{_TREE}/compatible": "raspberrypi,3-model-b\0brcm,bcm2837\0",
    "rpi-issue": "Raspberry Pi reference\n",
}
_REAL = ("self", "thread-self", "loadavg", "meminfo", "mounts", "net", "stat", "sys", "uptime", "version")


def mounts(folder: Path) -> list[Mount]:
    """Nothing can be added to a real /proc, so a folder takes its place, and links to the rest of it."""
    if not folder.exists():
        for name, content in _FILES.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content)
        (folder / "proc/device-tree").symlink_to(f"/{_TREE}")
        for name in _REAL:
            (folder / "proc" / name).symlink_to(f"{DISPLACED_PROC}/{name}")
    return [
        Mount(folder / "proc", "/proc"),
        Mount(folder / "sys", "/sys"),
        Mount(folder / "rpi-issue", "/etc/rpi-issue"),
    ]
