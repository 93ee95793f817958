"""Putting a farm's records in place directly, for tests of what shows them."""

import contextlib
import hashlib
import json
from datetime import UTC, datetime

from packaging.version import Version
from sqlalchemy import func, select, update
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.catalogue.releases import ensure_release
from wheelfarm_master.catalogue.snapshots import remember_blobs, set_snapshot
from wheelfarm_master.db.leadership import Leadership
from wheelfarm_master.db.state import write_state
from wheelfarm_master.db.tables import attempts, jobs, projects, releases, slaves, wheels
from wheelfarm_master.index.withdrawals import make_private

HOSTILE = "\x1b[31m\x1b]0;title\x07<script>window.pwned=1</script><img src=x onerror=window.pwned=1>'\"[bold]"
MISSING_HEADER = Diagnosis(
    Reason.MISSING_SYSTEM_PACKAGE,
    "The header frob.h is in no Debian package.",
    "Write a recipe that supplies it.",
    ("frob.c:1:10: fatal error: frob.h: No such file or directory",),
    "frob.h",
)


def store_own_source(connection, name, snapshot):
    make_private(connection, name)
    remember_blobs(connection, [snapshot.sha256])
    set_snapshot(connection, ensure_release(connection, name, Version("1.0"))[1], snapshot)


class Records:
    def __init__(self, farm):
        self.farm = farm
        self.target = farm.settings.default_target

    def execute(self, statement):
        with self.farm.database.begin() as connection:
            result = connection.execute(statement)
            return result.scalar() if result.returns_rows else None

    def _put(self, table, keys, values):
        row = insert(table).values(keys | values)
        row = row.on_conflict_do_update(index_elements=list(keys), set_=keys | values)
        return self.execute(row.returning(*table.primary_key))

    def state(self, key, value):
        with self.farm.database.begin() as connection:
            write_state(connection, key, value)

    @contextlib.contextmanager
    def master(self):
        """Hold the lock by which a running master is known."""
        leadership = Leadership(self.farm.database)
        assert leadership.hold()
        with contextlib.ExitStack() as stack:
            stack.callback(leadership.release)
            yield

    def project(self, name, **values):
        return self._put(projects, {"name": name}, values)

    def release(self, name, version, **values):
        keys = {"project_id": self.project(name), "version": version}
        return {"project_id": keys["project_id"], "release_id": self._put(releases, keys, values)}

    def slave(self, name, **values):
        usual = {"connected": True, "targets": [self.target], "slots": 1, "memory_mb": 1024}
        return self._put(slaves, {"name": name}, {"public_key": name, "seen_at": func.now()} | usual | values)

    def job(self, name, version="1.0", state="queued", diagnosis=None, **values):
        """A new job, which takes the place of any other for the same release and target."""
        values = {"target": self.target, "priority": 3} | self.release(name, version) | values
        same = (jobs.c.release_id == values["release_id"]) & (jobs.c.target == values["target"])
        self.execute(update(jobs).where(same).values(newest=False))
        return self.execute(insert(jobs).values(_in_state(state, diagnosis) | values).returning(jobs.c.id))

    def move(self, job, state, diagnosis=None):
        self.execute(update(jobs).where(jobs.c.id == job).values(_in_state(state, diagnosis)))

    def start(self, job, slave="pi-1", **values):
        if not self.execute(select(slaves.c.name).where(slaves.c.name == slave)):
            self.slave(slave)
        self.move(job, "building")
        row = insert(attempts).values(job_id=job, slave=slave, instance="one", **values)
        return self.execute(row.returning(attempts.c.id))

    def log(self, attempt, text):
        data = text if isinstance(text, bytes) else text.encode()
        self.farm.logs.write(attempt, self.farm.logs.size(attempt), data)

    def end(self, attempt, outcome, diagnosis=None, report=None, at=None):
        at = at or datetime.now(UTC)
        ending = update(attempts).where(attempts.c.id == attempt).returning(attempts.c.job_id)
        job = ending.values(outcome=outcome, finished_at=at, report=to_json(report)).cte()
        state = outcome if outcome in ("built", "failed", "waiting") else "queued"
        self.execute(update(jobs).where(jobs.c.id == job.c.job_id).values(_in_state(state, diagnosis, at)))

    def wheel(self, name, version="1.0", tag="py3-none-any", build_number=0, **values):
        """Returns its sha256 and filename."""
        build = f"-{build_number}" if build_number else ""
        filename = f"{name.replace('-', '_')}-{version}{build}-{tag}.whl"
        sha256 = hashlib.sha256(json.dumps([filename, values.get("target")]).encode()).hexdigest()
        usual = {"target": self.target, "filename": filename, "sha256": sha256, "size": 12_345}
        usual |= {"untagged_sha256": sha256, "metadata_file": b"", "metadata_sha256": sha256}
        values = usual | self.release(name, version) | values
        self.execute(insert(wheels).values(build_number=build_number, **values))
        built = update(jobs).filter_by(release_id=values["release_id"], target=values["target"], newest=True)
        self.execute(built.filter_by(state="built").values(filenames=[values["filename"]]))
        return values["sha256"], values["filename"]

    def build(self, name, version="1.0", diagnosis=None, log="", report=None, at=None, **values):
        """A job with one finished attempt. Returns the ids of both."""
        job = self.job(name, version, **values)
        attempt = self.start(job)
        self.log(attempt, log)
        self.end(attempt, "failed" if diagnosis else "built", diagnosis, report, at)
        return job, attempt


def _in_state(state, diagnosis, at=None):
    return {
        "state": state,
        "reason": diagnosis and diagnosis.reason.value,
        "diagnosis": to_json(diagnosis),
        "finished_at": (at or func.now()) if State(state).is_final else None,
    }
