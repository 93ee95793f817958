"""The commands about one slave: enroll, revoke, drain and resume."""

import re
from pathlib import Path

import click

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.builds import MAX_MEMORY_MB, MAX_SLOTS
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_common.system.durable_files import write_private
from wheelfarm_master.cli.options import ADDRESS, current_farm, target_option
from wheelfarm_master.cli.output import say
from wheelfarm_master.db.history import record_action
from wheelfarm_master.queue import slaves


@click.command()
@click.argument("name")
@click.option(
    "--master",
    "masters",
    type=ADDRESS,
    multiple=True,
    required=True,
    help="Where the slave reaches the master. Repeat it for a standby.",
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    metavar="FILE",
    help="The config file to write.",
)
@click.option(
    "--pool", is_flag=True, help="Let any number of slaves share the config, each under its own name."
)
@target_option
@click.option("--slots", type=click.IntRange(1, MAX_SLOTS), help="Builds at once. By default, what fits.")
@click.option("--memory-mb", type=click.IntRange(32, MAX_MEMORY_MB), help="For all its builds together.")
def enroll(
    name: str,
    masters: tuple[Address, ...],
    out: Path,
    pool: bool,
    targets: tuple[str, ...],
    slots: int | None,
    memory_mb: int | None,
) -> None:
    """Admit a new slave, and write its config file. The file holds the slave's secret key.

    \b
    Example:
      wheelfarm enroll pi-1 --master farm.example:5555 --out pi-1.toml
      wheelfarm enroll pods --pool --master farm.example:5555 --out pods.toml
    """
    slaves.check_name(name)
    if re.fullmatch(r"local-\d+", name):
        raise UsageError(f"{name} is kept for the slaves of `wheelfarm up`", "Choose another name.")
    _check_replaceable(out, name)
    keys = slaves.KeyPair.generate()
    with current_farm() as farm, farm.database.begin() as connection:
        slaves.enroll(connection, name, keys.public, replace=False, is_pool=pool)
        record_action(connection, "enroll", name)
        addresses = tuple(str(master.from_this_machine) for master in masters)
        master_key = slaves.master_keys(farm.settings.home).public
        config = SlaveConfig(
            name, addresses, master_key, keys.public, keys.secret, targets, slots, memory_mb, pool=pool
        )
        write_private(out, config.as_toml().encode())
    say(f"Enrolled {name}. Copy {out} to the slave, and run: wheelfarm-slave --config {out}")


def _check_replaceable(out: Path, name: str) -> None:
    """Only the same slave's earlier config may be overwritten."""
    if not out.parent.is_dir():
        raise UsageError(f"There is no folder {out.parent}", "Make it, or choose another --out.")
    try:
        if not out.exists() or (
            out.is_file() and (not out.stat().st_size or SlaveConfig.read(out).name == name)
        ):
            return
    except UsageError:
        pass
    raise UsageError(f"{out} exists, and is not {name}'s config", "Choose another --out.")


def _change(command: str, name: str, message: str, **columns: object) -> None:
    for part in name.split("/", 1):
        slaves.check_name(part)
    with current_farm() as farm, farm.database.begin() as connection:
        slaves.change_slave(connection, name, **columns)
        record_action(connection, command, name)
    say(message)


@click.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Withdraw the key of a slave or a pool at once. Its running jobs go back to the queue.

    \b
    Example:
      wheelfarm revoke pi-1
    """
    pool, is_member, _ = name.partition("/")
    if is_member:
        slaves.check_name(pool)
        raise UsageError(
            "A member shares the key of its pool", f"Drain it, or run `wheelfarm revoke {pool}`."
        )
    _change("revoke", name, f"Revoked {name}.", revoked=True, connected=False)


@click.command()
@click.argument("name")
def drain(name: str) -> None:
    """Let a slave finish what it is building, and give it nothing new.

    \b
    Example:
      wheelfarm drain pi-1
    """
    _change("drain", name, f"{name} finishes its jobs, then stays idle until it is resumed.", draining=True)


@click.command()
@click.argument("name")
def resume(name: str) -> None:
    """Give jobs again to a slave that was drained or set aside.

    \b
    Example:
      wheelfarm resume pi-1
    """
    _change("resume", name, f"{name} takes jobs again.", draining=False, set_aside=None, disputed_jobs=None)
