"""Projects and releases, as upstream lists them and as the operator has marked them."""

from sqlalchemy import (
    BigInteger,
    Column,
    DateTime,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

from wheelfarm_master.database.tables.base import flag, identity, metadata, moment, words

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
    Index("projects_watched", "id", postgresql_where=text("watched_targets <> '{}'")),
)

# Apart from `projects`, whose rows every poll rewrites. upstream/stored.py has the format.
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
