"""What a host must allow before the sandbox starts. A container's engine and Ubuntu each forbid a part."""

import os
from collections.abc import Mapping
from pathlib import Path

_PODMAN = "Start the container with --security-opt unmask=ALL --security-opt label=disable."
_DOCKER = (
    "Start the container with --security-opt seccomp=unconfined --security-opt systempaths=unconfined "
    "--security-opt apparmor=unconfined."
)
_KUBERNETES = (
    "Give the pod hostUsers: false, and the container procMount: Unmasked, with its seccompProfile and "
    "appArmorProfile of type Unconfined."
)
_SYSCTLS = (
    # Each with the value that forbids user namespaces, and one that allows them. The first is Ubuntu's.
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
)


def sandbox_remedy(top: Path = Path("/"), variables: Mapping[str, str] = os.environ) -> str:
    """The flags and sysctls that this host needs. `top` is the root of its files."""
    steps = []
    if "KUBERNETES_SERVICE_HOST" in variables:
        steps.append(_KUBERNETES)
    elif (top / "run/.containerenv").exists():
        steps.append(_PODMAN)
    elif (top / ".dockerenv").exists():
        steps.append(_DOCKER)
    for name, forbidding, allowing in _SYSCTLS:
        file = top / "proc/sys" / name.replace(".", "/")
        if os.access(file, os.R_OK) and file.read_text().strip() == forbidding:
            steps.append(f"On the host, run: sudo sysctl {name}={allowing}")
    return (
        " ".join(steps) or "It needs Linux 5.11 or later with user namespaces, and bubblewrap 0.8 or later."
    )
