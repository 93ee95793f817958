"""Machines unlike this one: a Pi 5's kernel, and a delegated cgroup, which is a plain folder here."""

import os

import pytest

from wheelfarm_common.model.errors import MachineError
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_common.system import host
from wheelfarm_slave.sandbox import cgroups, isolation, machine
from wheelfarm_slave.sandbox.permissions import sandbox_remedy


@pytest.mark.parametrize(
    ("page_size", "offered"), [(4096, ("armv6l", "armv7l", "aarch64")), (16384, ("aarch64",))]
)
def test_a_pi_5_offers_only_what_its_kernel_can_load(monkeypatch, page_size, offered):
    monkeypatch.setattr(machine, "native_architectures", lambda: ("aarch64", "armv7l", "armv6l"))
    monkeypatch.setattr(machine, "binfmt_rule", lambda _: None)
    monkeypatch.setattr(machine.mmap, "PAGESIZE", page_size)
    assert machine.runnable_architectures() == offered
    assert isolation.namespace_command(BUILT_IN_TARGETS["bookworm-aarch64"], 1, 1)
    if "armv7l" not in offered:
        with pytest.raises(MachineError, match=r"16 KiB pages.*kernel=kernel8\.img"):
            isolation.namespace_command(BUILT_IN_TARGETS["bookworm-armv7l"], 1, 1)


@pytest.fixture
def unit(tmp_path, monkeypatch):
    """The cgroup of a unit with `Delegate=`, in which this process is alone."""
    folder = tmp_path / "slave.service"
    folder.mkdir()
    for each in (tmp_path, folder):
        (each / "cgroup.controllers").write_text("cpu memory pids\n")
    (folder / "cgroup.procs").write_text(f"{os.getpid()}\n")
    (tmp_path / "membership").write_text("0::/slave.service\n")
    monkeypatch.setattr(cgroups, "HIERARCHY", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "getxattr", lambda *_: b"1")
    return folder


def test_a_sandbox_gets_a_cgroup_beside_the_slaves(unit):
    assert cgroups.take_delegated() == {"memory", "pids"}
    assert (unit / "slave/cgroup.procs").read_text() == str(os.getpid())
    assert (unit / "cgroup.subtree_control").read_text() == "+memory +pids"
    (unit / "cgroup.subtree_control").write_text("memory pids\n")
    cgroups.MEMBERSHIP.write_text("0::/slave.service/slave\n")
    abandoned = unit / "sandbox-99999999-x"
    abandoned.mkdir()

    sandbox = cgroups.SandboxCgroup()
    sandbox.confine(42, {"memory": 2**20, "pids": None})
    [folder] = unit.glob("sandbox-*")
    assert {file.name: file.read_text() for file in folder.iterdir()} == {
        "memory.max": "1048576",
        "cgroup.procs": "42",
    }
    for at_limit, killed, refused in ((0, 0, False), (1, 1, True), (0, 1, True)):
        (folder / "memory.events").write_text(f"max 7\noom {at_limit}\noom_kill {killed}\n")
        assert (sandbox.has_refused("memory"), sandbox.has_refused("pids")) == (refused, False)


@pytest.mark.parametrize(("total", "for_builds"), [(420, 280), (977, 721), (7800, 7020)])
def test_builds_leave_the_system_enough_memory(monkeypatch, total, for_builds):
    monkeypatch.setattr(host, "memory_figure_mb", {"MemTotal": total}.get)
    monkeypatch.setattr(host, "_CONTAINER_LIMITS", ())
    assert host.build_memory_mb() == for_builds


@pytest.mark.parametrize("doubt", ["shared", "unmarked"])
def test_a_cgroup_that_is_not_the_slaves_own_is_left_alone(unit, monkeypatch, doubt):
    if doubt == "shared":
        (unit / "cgroup.procs").write_text(f"1\n{os.getpid()}\n")
    else:
        monkeypatch.setattr(os, "getxattr", lambda *_: b"0")
    assert not cgroups.take_delegated()
    cgroups.SandboxCgroup().confine(42, {"memory": 1, "pids": 1})
    assert not list(unit.glob("*/"))


def test_doctor_says_how_to_turn_the_memory_cgroup_on(unit):
    assert "cgroup_enable" not in machine.describe_limits(cgroups.kernel_controllers())
    (unit.parent / "cgroup.controllers").write_text("cpu pids\n")
    assert "cgroup_enable=memory" in machine.describe_limits(cgroups.kernel_controllers())


@pytest.mark.parametrize(
    ("files", "variables", "named"),
    [
        ({"run/.containerenv": ""}, {}, "unmask=ALL"),
        ({".dockerenv": ""}, {}, "systempaths=unconfined"),
        ({".dockerenv": ""}, {"KUBERNETES_SERVICE_HOST": "api.example"}, "procMount: Unmasked"),
        ({"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"}, {}, "unprivileged_userns=0"),
        ({"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "0\n"}, {}, "Linux 5.11"),
    ],
)
def test_each_host_is_told_its_own_flag_or_sysctl(tmp_path, files, variables, named):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert named in sandbox_remedy(tmp_path, variables)


def test_the_rule_for_an_emulator_needs_only_a_static_program(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_EMULATORS", (f"{tmp_path}/qemu-{{}}",))
    (tmp_path / "qemu-arm").write_bytes(b"\x7fELF")
    (tmp_path / "qemu-aarch64").write_bytes(b"\x7fELF /lib64/ld-linux-x86-64.so.2")
    assert machine.binfmt_rule("armv7l").endswith(f":{tmp_path}/qemu-arm:OPF")
    assert (machine.binfmt_rule("aarch64"), machine.binfmt_rule("x86_64")) == (None, None)
