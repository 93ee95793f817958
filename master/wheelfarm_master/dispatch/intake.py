"""Taking in one attempt's messages, in order. This is plain blocking code, run in the master's pool.

Any step may fail halfway and be run again, after an outage of the database or a full disk.
"""

import contextlib
from dataclasses import replace

from sqlalchemy import Connection

from wheelfarm_common.model.builds import MAX_WHEELS_PER_BUILD, BuildReport, Diagnosis
from wheelfarm_common.model.errors import InvalidWheelError, ProtocolError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.text import one_line
from wheelfarm_common.protocol import messages
from wheelfarm_common.wheels.checks import check_wheel
from wheelfarm_master.catalogue.releases import lock_projects
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.dispatch.spool import IncomingLog, IncomingWheel, flushing
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.job_wheels import Finished, record_builds
from wheelfarm_master.index.publishing import Candidate, add_runtime_packages
from wheelfarm_master.queue import attempts
from wheelfarm_master.queue.claims import Claim
from wheelfarm_master.queue.examinations import unexamined_warning
from wheelfarm_master.queue.fallback import ONLY_PURE, fallback_warning, has_earlier_build
from wheelfarm_master.queue.job_types import Audience, Kind
from wheelfarm_master.queue.slaves import largest_memory
from wheelfarm_master.queue.transitions import (
    Event,
    Failed,
    Lost,
    Returned,
    Succeeded,
    Transition,
    WheelWillDo,
)
from wheelfarm_master.queue.waiting import start_waiting


@frozen
class Resume:
    """The slave has connected again, and asks how much of the log is stored."""


@frozen
class Lose:
    """The master gives up on the attempt, and counts that against the job."""

    cause: str


@frozen
class Close:
    """The attempt was ended elsewhere."""


Bytes = messages.LogChunk | messages.Offer | messages.WheelChunk
Step = messages.AttemptMessage | Resume | Lose | Close


class DamagedUploadError(Exception):
    """A wheel whose bytes do not have the hash that its slave named."""


class Intake:
    def __init__(self, farm: Farm, claim: Claim, memory_mb: int) -> None:
        self._farm = farm
        self.claim = claim
        self.memory_mb = memory_mb
        self.log = IncomingLog(farm.logs, claim.attempt, farm.settings.limits.log_bytes)
        self._uploads: dict[str, IncomingWheel] = {}
        target = farm.settings.targets.get(claim.job.target)
        self.fallback = target and fallback_warning(claim.job, target)
        self.ended = False
        self.transition: Transition | None = None
        """Set once this intake itself has ended the attempt."""

    @property
    def offered_bytes(self) -> int:
        return sum(upload.offer.size for upload in self._uploads.values())

    def take(self, step: Step) -> messages.MasterMessage | None:
        attempt = self.claim.attempt
        match step:
            case messages.LogChunk() | messages.Offer() | messages.WheelChunk():
                with flushing([self.log]):
                    return self.spool(step)
            case messages.Progress():
                with contextlib.suppress(*OUTAGES), self._farm.database.begin() as connection:
                    attempts.record_stage(connection, attempt, one_line(step.stage, 200))
                return None
            case Resume():
                return messages.LogStored(attempt, self.log.resume())
            case messages.Finish():
                return self._finish(step)
            case messages.HandBack():
                return self._hand_back(step)
            case Lose():
                self.log.resume()
                self._end(Lost(step.cause), remark=one_line(step.cause))
        self.close()
        return messages.Superseded(attempt)

    def spool(self, step: Bytes) -> messages.MasterMessage:
        """Call it inside `flushing`."""
        attempt = self.claim.attempt
        if isinstance(step, messages.LogChunk):
            return messages.LogStored(attempt, self.log.add(step.offset, step.data))
        if isinstance(step, messages.Offer):
            return messages.WheelStored(attempt, step.sha256, self._offer(step).received)
        if step.sha256 not in self._uploads:
            raise ProtocolError("A chunk came for a wheel that was not offered")
        offset = self._uploads[step.sha256].add(step.offset, step.data)
        return messages.WheelStored(attempt, step.sha256, offset)

    def examine(self, finish: messages.Finish) -> Finished:
        """Check the wheels that a result names. This changes nothing."""
        self._require_whole(finish)
        job, wheels = self.claim.job, finish.report.wheels
        target = self._farm.settings.target(job.target)
        if len({wheel.filename for wheel in wheels}) < len(wheels):
            raise ProtocolError("A result names one wheel twice")
        built = []
        for wheel in wheels:
            upload = self._uploads.get(wheel.sha256)
            if not (upload and upload.is_complete):
                raise ProtocolError("A result came before the whole of its wheel")
            if not upload.is_intact:
                raise DamagedUploadError
            checked = check_wheel(
                upload.path, filename=wheel.filename, project=job.project, version=job.version, target=target
            )
            built.append(
                Candidate(upload.path, wheel.filename, wheel.sha256, checked, wheel.runtime_packages)
            )
        return Finished(self.claim, finish.report, self.log.stored, built)

    def close(self, *, keep_uploads: bool = False) -> None:
        self.ended = True
        while self._uploads:
            self._uploads.popitem()[1].close(keep=keep_uploads)

    def _offer(self, offer: messages.Offer) -> IncomingWheel:
        if offer.sha256 not in self._uploads:
            if len(self._uploads) == MAX_WHEELS_PER_BUILD:
                raise ProtocolError(f"A build makes at most {MAX_WHEELS_PER_BUILD} wheels")
            self._uploads[offer.sha256] = IncomingWheel(
                self._farm.files.spool, offer, self._farm.settings.min_free_mb
            )
        return self._uploads[offer.sha256]

    def _hand_back(self, hand_back: messages.HandBack) -> messages.MasterMessage:
        with self._farm.database.connect() as connection:
            earlier = attempts.times_returned(connection, self.claim.job)
        self.log.resume()
        self._end(Returned(earlier if hand_back.fault else 0), remark=one_line(hand_back.cause))
        self.close()
        return messages.Accepted(self.claim.attempt)

    def _require_whole(self, finish: messages.Finish) -> None:
        wants_wheels = self.claim.job.standing.kind is not Kind.METADATA
        if finish.report.state is State.BUILT and bool(finish.report.wheels) != wants_wheels:
            raise ProtocolError("A build's result has no wheels, or a metadata task's has some")
        is_test = self.claim.job.standing.kind is Kind.TEST
        if (
            is_test
            and finish.report.state.is_installable
            and (finish.report.wheels or not finish.report.tests)
        ):
            raise ProtocolError("A test's result has wheels, or does not say what was run")
        if finish.log_size != self.log.received:
            raise ProtocolError("A result came before the whole of its log")

    def _finish(self, finish: messages.Finish) -> messages.MasterMessage:
        self._require_whole(finish)
        report = finish.report
        if report.state is State.BUILT:
            self._finish_built(finish)
        elif report.state is State.UPSTREAM:
            self._finish_examined(report)
        elif report.state is State.WAITING:
            self._finish_waiting(report)
        elif report.diagnosis:
            self._finish_failed(report, report.diagnosis)
        accepted = self.transition is not None
        if not accepted:
            # The commit of an earlier try may have gone through just as the connection broke.
            with self._farm.database.connect() as connection:
                accepted = attempts.has_reported(connection, self.claim.slave, self.claim.attempt)
        self.close()
        return messages.Accepted(self.claim.attempt) if accepted else messages.Superseded(self.claim.attempt)

    def _finish_built(self, finish: messages.Finish) -> None:
        try:
            finished = self.examine(finish)
        except DamagedUploadError:
            self._end(Lost("its wheel did not have the hash that it named"), finish.report)
            return
        except InvalidWheelError as error:
            summary = f"The master refused the wheel. {one_line(error.cause)}"
            self._end(Failed(Diagnosis(Reason.INVALID_WHEEL, summary, error.remedy)), finish.report)
            return
        if self.fallback and not any(wheel.checked.binaries for wheel in finished.wheels):
            self._end(Failed(ONLY_PURE), finish.report)
            return
        with self._farm.database.begin() as connection:
            has_ended = record_builds(connection, self._farm.files, self._farm.settings, [finished])
        if has_ended:
            self.note_success()

    def note_success(self) -> None:
        self.transition = attempts.after_attempt(self.claim.job.standing, Succeeded())

    def _finish_examined(self, report: BuildReport) -> None:
        job = self.claim.job
        if job.standing.kind is Kind.TEST:
            self._end(WheelWillDo(), report)
            return
        if job.examine is None or job.project_id is None:
            raise ProtocolError("A result says upstream, and its task named no wheel to examine")
        with self._farm.database.begin() as connection:
            lock_projects(connection, [job.project_id])
            ended = self._apply(connection, WheelWillDo(), report)
            if ended and job.examine.imported and job.audience is Audience.EVERYONE:
                add_runtime_packages(connection, job.target, job.examine.filename, report.runtime_packages)
        self.transition = ended

    def _finish_waiting(self, report: BuildReport) -> None:
        with self._farm.database.connect() as connection:
            event = start_waiting(connection, self.claim.job, report.needs)
            if ended := self._apply(connection, event, report):
                connection.commit()
                self.transition = ended

    def _finish_failed(self, report: BuildReport, diagnosis: Diagnosis) -> None:
        largest = 0
        if diagnosis.reason is Reason.OUT_OF_MEMORY:
            with self._farm.database.connect() as connection:
                largest = largest_memory(connection, self.claim.job.target)
        self._end(Failed(diagnosis, bool(report.repairs), self.memory_mb, largest), report)

    def _end(self, event: Event, report: BuildReport | None = None, remark: str | None = None) -> None:
        with self._farm.database.begin() as connection:
            ended = self._apply(connection, event, report, remark)
        self.transition = ended

    def _apply(
        self, connection: Connection, event: Event, report: BuildReport | None, remark: str | None = None
    ) -> Transition | None:
        """End the attempt, and return what became of it. None when it had already ended."""
        job = self.claim.job
        fallback = self.fallback if self.fallback and not has_earlier_build(connection, job) else None
        change = attempts.after_attempt(replace(job.standing, has_fallback=bool(fallback)), event)
        if change.unexamined_because:
            report = BuildReport(State.UPSTREAM, warnings=(unexamined_warning(change.unexamined_because),))
        elif fallback and change.state is State.UPSTREAM:
            report = report or BuildReport(State.FAILED, diagnosis=change.diagnosis)
            report = replace(report, warnings=(fallback, *report.warnings))
        ended = attempts.end_attempt(connection, self.claim, change, report, self.log.stored, remark)
        return change if ended else None
