"""Projects and releases, as upstream lists them and as the operator has marked them."""

from sqlalchemy import BigInteger, Column, ForeignKey, Table, Text, UniqueConstraint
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
    moment("polled_at"),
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
    UniqueConstraint("project_id", "version"),
)

# Small facts about the whole farm, such as the time of the last poll.
farm_state = Table(
    "farm_state",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", JSONB, nullable=False),
)
