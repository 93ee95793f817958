"""The schema. The queue's invariants are its constraints, and the migrations must arrive at just this."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Date,
    DateTime,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    UniqueConstraint,
    false,
    func,
    text,
    true,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

metadata = MetaData()


def identity() -> Column[int]:
    return Column("id", BigInteger, Identity(), primary_key=True)


def flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, server_default=false())


def moment(name: str) -> Column[Any]:
    """A time that may not have come yet."""
    return Column(name, DateTime(timezone=True))


def stamp(name: str) -> Column[Any]:
    """The time at which the row was made."""
    return Column(name, DateTime(timezone=True), nullable=False, server_default=func.now())


def words(name: str) -> Column[Any]:
    return Column(name, ARRAY(Text), nullable=False, server_default="{}")


projects = Table(
    "projects",
    metadata,
    identity(),
    Column("name", Text(collation="C"), nullable=False, unique=True),
    Column("summary", Text),
    # The targets for which the farm follows this project by name. Empty when it doesn't.
    words("watched_targets"),
    # Upstream's project status: active, archived, deprecated or quarantined.
    Column("status", Text, nullable=False, server_default="active"),
    Column("status_reason", Text),
    flag("deleted"),
    # When upstream last confirmed the listing.
    moment("polled_at"),
    # The upstream that listed it, without credentials. The next two mean nothing to another one.
    Column("source", Text),
    Column("serial", BigInteger),
    # The headers of a conditional request for its page.
    Column("validators", JSONB(none_as_null=True)),
    # It takes nothing from upstream. catalogue/private_names.py has the rules.
    flag("private"),
    # When it was imported with no answer from upstream. It is private until an answer settles that.
    moment("unconfirmed_since"),
    Index("projects_watched", "id", postgresql_where=text("watched_targets <> '{}'")),
)

# Apart from `projects`, whose rows every poll rewrites. catalogue/listings.py has the format.
listings = Table(
    "listings",
    metadata,
    Column("project_id", BigInteger, ForeignKey("projects.id"), primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

releases = Table(
    "releases",
    metadata,
    identity(),
    Column("project_id", BigInteger, ForeignKey("projects.id"), nullable=False),
    # Normalised. Of equal versions, such as 1.0 and 1.0.0, the first spelling seen stands for all.
    Column("version", Text, nullable=False),
    moment("released_at"),
    Column("requires_python", Text),
    # A builds.Sdist, or NULL while upstream lists none.
    Column("sdist", JSONB(none_as_null=True)),
    # A builds.Snapshot: the operator's own source, which is built while the name is private.
    Column("snapshot", JSONB(none_as_null=True)),
    # A reason, which may be empty. NULL when the release is not yanked.
    Column("upstream_yank", Text),
    Column("operator_yank", Text),
    flag("deleted"),
    # Upstream has listed it. An imported release may never have been there, and so can't be deleted.
    flag("listed"),
    # Watching covers it even when it is not the newest.
    flag("followed"),
    # Asked for by exact version, so it is built even when yanked.
    flag("pinned"),
    UniqueConstraint("project_id", "version"),
    Index("releases_operator_yanked", "project_id", postgresql_where=text("operator_yank IS NOT NULL")),
)

# The snapshots and unpublished wheels that were ever stored. `prune` must not take them for another farm's.
known_blobs = Table("known_blobs", metadata, Column("sha256", Text, primary_key=True))

# The pages that a poll has yet to fetch. An interrupted poll goes on from here.
due_projects = Table(
    "due_projects",
    metadata,
    Column("name", Text(collation="C"), primary_key=True),
    # What the root page says, and so the least that the project's own page must show.
    Column("serial", BigInteger),
    flag("urgent"),
    Column("tries", Integer, nullable=False, server_default="0"),
    Column("due_at", DateTime(timezone=True), nullable=False, server_default="-infinity"),
    Index("due_projects_order", "urgent", "due_at"),
)

# Small facts about the whole farm, such as the time of the last poll.
farm_state = Table(
    "farm_state",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", JSONB, nullable=False),
)


slaves = Table(
    "slaves",
    metadata,
    Column("name", Text, primary_key=True),
    # NULL for a member of a pool, which has its pool's key.
    Column("public_key", Text, unique=True),
    flag("is_pool"),
    Column("pool", Text, ForeignKey("slaves.name")),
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
    CheckConstraint("(public_key IS NULL) = (pool IS NOT NULL)", name="slaves_key_or_pool"),
)

# queue/job_types.py explains kind, origin, audience, priority and skip_cause.
jobs = Table(
    "jobs",
    metadata,
    identity(),
    # Both are NULL for an own source that is not published.
    Column("project_id", BigInteger, ForeignKey("projects.id")),
    Column("release_id", BigInteger, ForeignKey("releases.id")),
    # A metadata job has no version, and its name may be empty.
    Column("own_name", Text),
    Column("own_version", Text),
    Column("kind", Text, nullable=False, server_default="build"),
    Column("origin", Text, nullable=False, server_default="upstream"),
    Column("audience", SmallInteger, nullable=False, server_default=text("2")),
    # Its inputs: a builds.Sdist, a target and a WrittenRecipe. A job that the farm queued by itself gets the
    # source and any recipe when it is claimed.
    Column("source", JSONB(none_as_null=True)),
    Column("target", Text, nullable=False),
    Column("recipe", JSONB(none_as_null=True)),
    Column("recipe_digest", Text, nullable=False, server_default=""),
    # The jobs of the same command's other own sources.
    Column("companions", ARRAY(BigInteger), nullable=False, server_default="{}"),
    # The job of its release and target that was last asked for on everyone's behalf. Pages show this one.
    Column("newest", Boolean, nullable=False, server_default=true()),
    # When another took that place while it was open. A command that still waits for it clears this.
    moment("replaced_at"),
    # Its wheels on the index or, until they are published, a description of each in the store.
    words("filenames"),
    Column("unpublished", JSONB(none_as_null=True)),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    # A builds.Diagnosis, when the job has failed.
    Column("diagnosis", JSONB(none_as_null=True)),
    Column("skip_cause", Text),
    # Why it was skipped, in words.
    Column("note", Text),
    flag("forced"),
    Column("priority", SmallInteger, nullable=False),
    # Its place among its project's jobs. Every project's turn 0 comes before any turn 1.
    Column("turn", Integer, nullable=False, server_default="0"),
    Column("retries", Integer, nullable=False, server_default="0"),
    Column("min_memory_mb", Integer, nullable=False, server_default="0"),
    moment("not_before"),
    # A builds.GivenWheel: the wheel of upstream's, or the imported one, that is or was examined.
    Column("examine", JSONB(none_as_null=True)),
    # For a test: the job whose wheel it tests. `examine` has that wheel.
    Column("tested_job_id", BigInteger, ForeignKey("jobs.id")),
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
    CheckConstraint("NOT newest OR audience = 2", name="jobs_newest_is_for_everyone"),
    CheckConstraint("audience = 0 OR release_id IS NOT NULL", name="jobs_published_has_release"),
    CheckConstraint("(origin = 'own') = (own_name IS NOT NULL)", name="jobs_own_has_name"),
    CheckConstraint("(kind = 'test') = (tested_job_id IS NOT NULL)", name="jobs_test_has_subject"),
    Index("jobs_tested", "tested_job_id", postgresql_where=text("tested_job_id IS NOT NULL")),
    Index("jobs_own", "own_name", postgresql_where=text("own_name IS NOT NULL")),
    Index(
        "jobs_replaced",
        "replaced_at",
        postgresql_where=text("replaced_at IS NOT NULL AND finished_at IS NULL"),
    ),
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
    # running, then built, examined, tested, failed, waiting, retried, lost, returned or cancelled.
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

# Learned recipes: what the last build of each release needed on each target.
lessons = Table(
    "lessons",
    metadata,
    Column("project_id", BigInteger, ForeignKey("projects.id"), primary_key=True),
    Column("target", Text, primary_key=True),
    # Empty in a migrated row whose release is not known.
    Column("version", Text, primary_key=True, server_default=""),
    stamp("learned_at"),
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

# A revoked token's row is deleted.
tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("sha256", Text, nullable=False, unique=True),
    stamp("created_at"),
    moment("last_used_at"),
    Column("can_upload", Boolean, nullable=False, server_default="false"),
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


wheels = Table(
    "wheels",
    metadata,
    identity(),
    Column("project_id", BigInteger, ForeignKey("projects.id"), nullable=False, index=True),
    Column("release_id", BigInteger, ForeignKey("releases.id"), nullable=False, index=True),
    Column("target", Text, nullable=False),
    Column("filename", Text, nullable=False),
    Column("sha256", Text, nullable=False, index=True),
    Column("size", BigInteger, nullable=False),
    # 0 for an untagged build.
    Column("build_number", Integer, nullable=False),
    # The hash before tagging, against which a rebuild is compared.
    Column("untagged_sha256", Text, nullable=False),
    Column("metadata_file", LargeBinary, nullable=False),
    Column("metadata_sha256", Text, nullable=False),
    Column("requires_python", Text),
    words("dependencies"),
    words("runtime_packages"),
    # The attempt that first made it. NULL for an imported wheel.
    Column("attempt_id", BigInteger, ForeignKey("attempts.id")),
    # Built from upstream's source, and so not offered while the name is private.
    Column("from_upstream", Boolean, nullable=False, server_default=true()),
    # Of inventory.Library, once an audit has read a wheel for which its attempt has no inventory.
    Column("scanned_libraries", JSONB(none_as_null=True)),
    # The linux_armv6l copy of a linux_armv7l wheel.
    flag("armv6_copy"),
    # Its tags would beat a newer build's, so the index marks it yanked.
    flag("outranks_rebuild"),
    # It was built with one application's recipe, so its project's page leaves it out.
    flag("locks_only"),
    stamp("published_at"),
    moment("removed_at"),
    # Its blob was missing or altered at the last look, so the index does not offer it.
    flag("damaged"),
    # The blob's modification time at the last look. While it stays the same, a look need not read it.
    Column("checked_mtime", Double),
    # Its Sigstore bundle, compressed with zlib, once that is signed.
    Column("provenance", LargeBinary),
    UniqueConstraint("target", "filename"),
    Index("wheels_unsigned", "id", postgresql_where=text("provenance IS NULL AND attempt_id IS NOT NULL")),
    Index("wheels_damaged", "id", postgresql_where=text("damaged")),
)


# The last audit of the whole farm. Each audit replaces both tables' rows.
findings = Table(
    "findings",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    # An audits.findings.Finding, without its wheels.
    Column("finding", JSONB, nullable=False),
)

affected_releases = Table(
    "affected_releases",
    metadata,
    Column("project", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    Column("finding_id", Integer, primary_key=True, autoincrement=False),
)


# With `store_url`, a log stays here while it grows, since an object in a bucket can't be appended to.
log_chunks = Table(
    "log_chunks",
    metadata,
    Column("attempt_id", BigInteger, primary_key=True, autoincrement=False),
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    Column("content", LargeBinary, nullable=False),
)


def _tally(name: str) -> Column[Any]:
    return Column(name, BigInteger, nullable=False, server_default=text("0"))


# A file that several targets share is counted on its first row in `wheels`.
downloads = Table(
    "downloads",
    metadata,
    Column("day", Date, primary_key=True),
    Column("wheel_id", BigInteger, ForeignKey("wheels.id"), primary_key=True),
    _tally("count"),
)

download_totals = Table("download_totals", metadata, Column("day", Date, primary_key=True), _tally("count"))

# Requests for a project's index page: the only sign of demand for a project that has no wheel yet.
lookups = Table(
    "lookups",
    metadata,
    Column("day", Date, primary_key=True),
    Column("project_id", BigInteger, ForeignKey("projects.id"), primary_key=True),
    _tally("count"),
)

# The sums of `downloads` and `lookups` by project. Recent is the last 30 days.
demand = Table(
    "demand",
    metadata,
    Column("project_id", BigInteger, ForeignKey("projects.id"), primary_key=True),
    _tally("all_downloads"),
    _tally("recent_downloads"),
    _tally("recent_lookups"),
)

# The builds that ended in each minute, and the queue's depth if a master was there to see it.
activity = Table(
    "activity",
    metadata,
    Column("minute", DateTime(timezone=True), primary_key=True),
    _tally("built"),
    _tally("failed"),
    Column("queued", BigInteger),
)

Index("attempts_results", attempts.c.finished_at, postgresql_where=text("outcome IN ('built', 'failed')"))
Index(
    "jobs_large",
    jobs.c.target,
    jobs.c.min_memory_mb,
    postgresql_where=text("state = 'queued' AND min_memory_mb > 0"),
)
Index("projects_letters", func.replace(projects.c.name, "-", ""))
