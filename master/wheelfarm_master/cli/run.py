"""The commands that run until they are stopped: `master` and `up`."""

import contextlib
import signal
import time
from collections.abc import Callable

import click

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.system.systemd import notify, start_logging
from wheelfarm_master.cli.options import ADDRESS, current_farm
from wheelfarm_master.farm import Farm
from wheelfarm_master.runtime.live_audit import keep_audit_current
from wheelfarm_master.runtime.live_export import keep_export_current
from wheelfarm_master.runtime.live_signing import keep_wheels_signed
from wheelfarm_master.runtime.local_slaves import Child, LocalSlaves, stop_all
from wheelfarm_master.runtime.master import Master, PeriodicTask
from wheelfarm_master.runtime.periodic_tasks import (
    run_downloads,
    run_idle_tests,
    run_poller,
    run_retention,
    run_store_scans,
)

listen_option = click.option("--listen", type=ADDRESS, help="Where slaves connect. [default: 127.0.0.1:5555]")


def _periodic_tasks(farm: Farm) -> list[PeriodicTask]:
    periodic_tasks: list[PeriodicTask] = [run_poller, run_downloads, run_store_scans, keep_wheels_signed]
    if farm.settings.export_dir:
        periodic_tasks.append(keep_export_current)
    if farm.settings.test_published:
        periodic_tasks.append(run_idle_tests)
    if farm.settings.retention_days:
        periodic_tasks.append(run_retention)
    if farm.settings.advisories:
        periodic_tasks.append(keep_audit_current)
    return periodic_tasks


def _run_until_stopped(master: Master, *supervisors: Callable[[], None]) -> None:
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _frame: signals.append(received))
    ready = False
    while not signals:
        master.check()
        for supervise in supervisors:
            supervise()
        if master.settled.is_set() and not ready:
            notify("READY=1")
            ready = True
        master.when_responsive(lambda: notify("WATCHDOG=1"))
        time.sleep(0.2)
    notify("STOPPING=1")


@click.command()
@listen_option
def master(listen: Address | None) -> None:
    """Poll upstream, hand jobs to slaves and publish their wheels, until SIGINT or SIGTERM.

    A second master on the same database and home stands by, and takes over when the first ends.

    \b
    Example:
      wheelfarm master --listen 0.0.0.0:5555
    """
    start_logging("master")
    with (
        current_farm(listen=listen) as farm,
        Master(farm, farm.settings.listen, _periodic_tasks(farm)) as running,
    ):
        _run_until_stopped(running)


@click.command()
@click.option("--slaves", type=click.IntRange(0, 64), default=1, show_default=True, help="Local slaves.")
@click.option("--http", type=ADDRESS, help="Where the index is served. [default: 127.0.0.1:8080]")
@listen_option
def up(slaves: int, http: Address | None, listen: Address | None) -> None:
    """Run the database, the master, the web process and local slaves, until SIGINT or SIGTERM.

    \b
    Example:
      wheelfarm up --http 0.0.0.0:8080
    """
    start_logging("master")
    with current_farm(http=http, listen=listen) as farm, contextlib.ExitStack() as stack:
        settings = farm.settings
        running = stack.enter_context(Master(farm, settings.listen, _periodic_tasks(farm)))
        running.settled.wait()
        running.check()
        web = Child("The web process", "wheelfarm_master", ["web", "--http", str(settings.http)], {})
        stack.callback(stop_all, [web])
        local_slaves = stack.enter_context(LocalSlaves(farm, running, slaves))
        _run_until_stopped(running, web.supervise, local_slaves.supervise)
