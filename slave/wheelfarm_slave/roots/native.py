"""Native programs for an emulated root."""

from collections.abc import Mapping
from dataclasses import dataclass

from wheelfarm_slave.roots.root import Root
from wheelfarm_slave.roots.roots import Roots


@dataclass(frozen=True)
class Toolbox:
    root: Root
    python: str = "/usr/bin/python3"
    remark: str = ""


def with_native_tools(roots: Roots, root: Root, environment: Mapping[str, str]) -> Toolbox:
    return Toolbox(root)
