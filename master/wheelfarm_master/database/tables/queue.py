"""Jobs, attempts and the slaves that make them. The queue's invariants are these constraints."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    ForeignKey,
    Index,
    Integer,
    SmallInteger,
    Table,
    Text,
    text,
    true,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from wheelfarm_master.database.tables.base import flag, identity, metadata, moment, stamp, words

slaves = Table(
    "slaves",
    metadata,
    Column("name", Text, primary_key=True),
    Column("public_key", Text, nullable=False, unique=True),
    stamp("enrolled_at"),
    flag("revoked"),
    flag("draining"),
    # Why the master gives it no work, after it failed where others did not.
    Column("set_aside", Text),
    # The jobs that other slaves now try. If they all fail there too, it was not at fault.
    Column("disputed_jobs", ARRAY(BigInteger)),
    flag("connected"),
    moment("seen_at"),
    words("targets"),
    Column("slots", Integer, nullable=False, server_default="0"),
    Column("memory_mb", Integer, nullable=False, server_default="0"),
    # A messages.Vitals, from its latest heartbeat.
    Column("vitals", JSONB(none_as_null=True)),
)

jobs = Table(
    "jobs",
    metadata,
    identity(),
    Column("project_id", BigInteger, ForeignKey("projects.id"), nullable=False),
    Column("release_id", BigInteger, ForeignKey("releases.id"), nullable=False),
    Column("target", Text, nullable=False),
    # The newest job of its release and target, which is the one that results show.
    Column("newest", Boolean, nullable=False, server_default=true()),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    # A builds.Diagnosis, when the job has failed.
    Column("diagnosis", JSONB(none_as_null=True)),
    # Why it was skipped.
    Column("note", Text),
    flag("forced"),
    Column("priority", SmallInteger, nullable=False),
    # Its place among its project's jobs. Every project's turn 0 comes before any turn 1.
    Column("turn", Integer, nullable=False, server_default="0"),
    Column("retries", Integer, nullable=False, server_default="0"),
    Column("min_memory_mb", Integer, nullable=False, server_default="0"),
    moment("not_before"),
    stamp("created_at"),
    moment("finished_at"),
    CheckConstraint(
        "state IN ('queued', 'waiting', 'building', 'built', 'failed', 'skipped', 'upstream')",
        name="jobs_state_known",
    ),
    CheckConstraint("(state = 'failed') = (reason IS NOT NULL)", name="jobs_failure_has_reason"),
    CheckConstraint(
        "(state IN ('queued', 'waiting', 'building')) = (finished_at IS NULL)", name="jobs_end_has_time"
    ),
    CheckConstraint("newest OR finished_at IS NOT NULL", name="jobs_only_newest_open"),
    Index("jobs_newest", "release_id", "target", unique=True, postgresql_where=text("newest")),
    Index("jobs_claim", "target", "priority", "turn", "id", postgresql_where=text("state = 'queued'")),
    Index("jobs_project", "project_id"),
    Index("jobs_active", "state", postgresql_where=text("state IN ('waiting', 'building')")),
    Index("jobs_finished", "finished_at", postgresql_where=text("state IN ('built', 'failed')")),
)

attempts = Table(
    "attempts",
    metadata,
    identity(),
    Column("job_id", BigInteger, ForeignKey("jobs.id"), nullable=False),
    Column("slave", Text, ForeignKey("slaves.name"), nullable=False),
    # The slave process that took it, which tells a lost message from a restart.
    Column("instance", Text, nullable=False),
    # running, then built, failed, waiting, retried, lost, returned or cancelled.
    Column("outcome", Text, nullable=False, server_default="running"),
    Column("stage", Text),
    # A builds.BuildReport, once the slave has sent one.
    Column("report", JSONB(none_as_null=True)),
    Column("log_size", BigInteger),
    flag("log_pruned"),
    stamp("started_at"),
    moment("finished_at"),
    CheckConstraint("(outcome = 'running') = (finished_at IS NULL)", name="attempts_end_has_time"),
    Index("attempts_one_running", "job_id", unique=True, postgresql_where=text("outcome = 'running'")),
    Index(
        "attempts_one_result", "job_id", unique=True, postgresql_where=text("outcome IN ('built', 'failed')")
    ),
    Index("attempts_job", "job_id"),
)

# The build requirements that a job has waited for, and the job that builds each.
needs = Table(
    "needs",
    metadata,
    Column("job_id", BigInteger, ForeignKey("jobs.id"), primary_key=True),
    Column("requirement", Text, primary_key=True),
    Column("needed_job_id", BigInteger, ForeignKey("jobs.id"), index=True),
    # Why the farm could not supply it.
    Column("refusal", Text),
)

# Triggers on jobs append what each statement changed, so that counting never scans the queue and
# writers never wait for one another. Sum `jobs` to read it. `reason` is '' unless the job failed.
job_counts = Table(
    "job_counts",
    metadata,
    Column("target", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("jobs", BigInteger, nullable=False),
)

# What a project's builds have taught the farm, for each target.
lessons = Table(
    "lessons",
    metadata,
    Column("project_id", BigInteger, ForeignKey("projects.id"), primary_key=True),
    Column("target", Text, primary_key=True),
    Column("recipe", JSONB, nullable=False),
    Column("min_memory_mb", Integer, nullable=False, server_default="0"),
)

skips = Table(
    "skips",
    metadata,
    identity(),
    Column("project_id", BigInteger, ForeignKey("projects.id"), nullable=False, index=True),
    # NULL stands for every release, future ones too, and for every target.
    Column("release_id", BigInteger, ForeignKey("releases.id")),
    Column("target", Text),
    Column("reason", Text, nullable=False),
)

actions = Table(
    "actions",
    metadata,
    identity(),
    stamp("taken_at"),
    Column("operator", Text, nullable=False),
    Column("command", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("detail", Text),
)
