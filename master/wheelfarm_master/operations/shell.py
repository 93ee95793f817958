"""Opening the sandbox of a finished try on this machine. The farm's records are only read."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.utils import parse_wheel_filename
from packaging.version import Version
from sqlalchemy import Connection

from wheelfarm_common.model.builds import BuildReport, Snapshot, WheelFile
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.protocol.tasks import FinishedTry
from wheelfarm_master.audits.records import last_try
from wheelfarm_master.catalogue.private_names import private_names
from wheelfarm_master.config.recipe_files import NO_RECIPE
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.reading import usable_wheels
from wheelfarm_master.operations.building.device_trial import json_file, run_slave
from wheelfarm_master.queue.build_orders import write_task
from wheelfarm_master.queue.claims import Job, job_by_id
from wheelfarm_master.queue.results import matching_jobs, results_of
from wheelfarm_master.storage.blobs import BlobStore


def find_try(connection: Connection, settings: Settings, spec: Spec, targets: Sequence[str]) -> FinishedTry:
    """The one that was last reported for the newest matching release."""
    jobs = matching_jobs(connection, spec, targets, newest_only=False)
    found = last_try(connection, [job.job_id for job in jobs if job.version == jobs[0].version])
    if found is None:
        raise FarmError(
            f"No build of {spec.name} {jobs[0].version} has got as far as running pip",
            f"`wheelfarm show {spec.name}` says why. If upstream's wheel was taken, build with --force.",
        )
    job_id, report = found
    return _finished_try(connection, settings, job_by_id(connection, job_id), report)


def _finished_try(connection: Connection, settings: Settings, job: Job, report: BuildReport) -> FinishedTry:
    order = write_task(settings, replace(job, learned=report.learned), job.recipe or NO_RECIPE, 0).order
    own = {each.name: each.wheels for each in results_of(connection, job.companions)}
    farm_wheels = {}
    for name, _, version in (pin.partition("==") for pin in report.build_requirements):
        usable = usable_wheels(connection, [name], job.target, settings.keep_deleted)
        offered = [each.file for each in usable[name]]
        farm_wheels[name] = tuple(
            each
            for each in own.get(name, offered)
            if parse_wheel_filename(each.filename)[1] == Version(version)
        )
    return FinishedTry(order, report.build_requirements, farm_wheels, (*private_names(connection), *own))


def run_shell(files: BlobStore, settings: Settings, finished: FinishedTry, command: Sequence[str]) -> int:
    """Returns the command's exit status."""
    needed: list[WheelFile | Snapshot] = [wheel for each in finished.farm_wheels.values() for wheel in each]
    if snapshot := finished.order.sdist.snapshot:
        needed.append(snapshot)
    with files.scratch("shell") as folder, json_file(finished) as descriptor:
        for stored in needed:
            if not files.copy_to(stored.sha256, folder / stored.sha256):
                raise FarmError(f"The farm no longer has {stored.filename}", "Build it again.")
        arguments = ["shell", f"/dev/fd/{descriptor}", str(folder), *command]
        return run_slave(settings.cache, arguments, descriptor)
