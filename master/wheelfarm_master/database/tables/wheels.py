"""Published wheels. A row is never deleted, so that a target never uses a filename twice."""

from sqlalchemy import BigInteger, Column, ForeignKey, Integer, LargeBinary, Table, Text, UniqueConstraint

from wheelfarm_master.database.tables.base import flag, identity, metadata, moment, stamp, words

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
    # The linux_armv6l copy of a linux_armv7l wheel.
    flag("armv6_copy"),
    # Its tags would beat a newer build's, so the index marks it yanked.
    flag("outranks_rebuild"),
    stamp("published_at"),
    moment("removed_at"),
    UniqueConstraint("target", "filename"),
)
