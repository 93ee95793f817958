"""The slaves that the farm knows: their keys, the operator's decisions about them, and their presence."""

import contextlib
import fcntl
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from sqlalchemy import Connection, case, func, literal, select, update
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.protocol.messages import Vitals
from wheelfarm_common.system.durable_files import write_private
from wheelfarm_common.system.user_files import suggestion
from wheelfarm_master.db.batches import json_rows
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.tables import slaves


@frozen
class KeyPair:
    public: str
    secret: str

    @classmethod
    def generate(cls) -> "KeyPair":
        import zmq  # Slow to import, and most commands need no key.

        public, secret = zmq.curve_keypair()
        return cls(public.decode(), secret.decode())

    @classmethod
    def of_secret(cls, secret: str) -> "KeyPair":
        """Raises ValueError for a text that is no key."""
        import zmq

        try:
            return cls(zmq.curve_public(secret.encode()).decode(), secret)
        except zmq.ZMQError as error:
            raise ValueError(error) from None


@frozen
class Enrolment:
    name: str
    revoked: bool
    is_pool: bool
    resting: frozenset[str]
    """Those that are drained or set aside, of itself and its members."""

    def name_of(self, instance: str) -> str:
        """The name of a process with this key. No enrolled name has a slash, so a member can't take one."""
        member = re.sub(r"[^A-Za-z0-9._-]", "-", instance).lstrip("._-")[-63:] or "unnamed"
        return f"{self.name}/{member}" if self.is_pool else self.name

    def gives_jobs_to(self, name: str) -> bool:
        return self.resting.isdisjoint((self.name, name))


def master_keys(home: Path) -> KeyPair:
    """The master's own key, made on first use."""
    file = home / "keys" / "master.key"
    if not file.exists():
        file.parent.mkdir(mode=0o700, exist_ok=True)
        with file.with_name(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not file.exists():  # If another command was first, its key stands.
                write_private(file, KeyPair.generate().secret.encode() + b"\n")
    elif file.stat().st_mode & 0o007:
        # A copy has lost the modes. A disk that keeps none refuses this.
        with contextlib.suppress(OSError):
            file.parent.chmod(0o700)
            file.chmod(0o600)
    try:
        return KeyPair.of_secret(file.read_text().strip())
    except ValueError:
        raise FarmError(
            f"{file} is not a key", "Restore it from a backup, or delete it and enroll every slave again."
        ) from None


def local_slave_name(number: int) -> str:
    return f"local-{number}"


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
        raise UsageError(
            f"{name[:100]!r} can't be a slave's name", "Use up to 63 letters, digits, '.', '_' and '-'."
        )


def enroll(
    connection: Connection, name: str, public_key: str, *, replace: bool, is_pool: bool = False
) -> None:
    """Admit a key under a name. A revoked name is free to take, and one in use only with `replace`."""
    fresh = {
        "public_key": public_key,
        "revoked": False,
        "draining": False,
        "set_aside": None,
        "vitals": None,
        "is_pool": is_pool,
    }
    row = insert(slaves).values(name=name, **fresh)
    free = None if replace else slaves.c.revoked
    upsert = row.on_conflict_do_update(index_elements=["name"], set_=fresh, where=free)
    if not connection.scalar(upsert.returning(slaves.c.name)):
        raise FarmError(
            f"A slave named {name} is already enrolled",
            f"Choose another name, or withdraw its key first with `wheelfarm revoke {name}`.",
        )
    announce(connection, Channel.CONTROL)


def join_pool(connection: Connection, pool: str, member: str) -> None:
    """A new member is drained or revoked if its pool is."""
    like_pool = select(literal(member), slaves.c.name, slaves.c.draining, slaves.c.revoked).filter_by(
        name=pool
    )
    row = insert(slaves).from_select(
        ["name", "pool", "draining", "revoked"], like_pool.with_for_update(read=True)
    )
    connection.execute(row.on_conflict_do_nothing())


def change_slave(connection: Connection, name: str, **columns: object) -> None:
    """A change to a pool is one to all of its members."""
    chosen = (slaves.c.name == name) | (slaves.c.pool == name)
    if not connection.execute(update(slaves).where(chosen).values(columns)).rowcount:
        known = connection.scalars(
            select(slaves.c.name).where(slaves.c.pool.is_(None) | slaves.c.connected)
        ).all()
        remedy = suggestion(name, known) if known else "Add one with `wheelfarm enroll`."
        raise FarmError(f"No slave is named {name}", remedy)
    announce(connection, Channel.CONTROL)


def read_roster(connection: Connection) -> dict[str, Enrolment]:
    """Every enrolment, by public key."""
    is_resting = slaves.c.draining | slaves.c.set_aside.is_not(None)
    resting = defaultdict(set)
    for row in connection.execute(select(*slaves.c["name", "pool"]).where(is_resting, ~slaves.c.revoked)):
        resting[row.pool or row.name].add(row.name)
    enrolled = select(*slaves.c["public_key", "name", "revoked", "is_pool"]).filter_by(pool=None)
    return {
        row.public_key: Enrolment(row.name, row.revoked, row.is_pool, frozenset(resting[row.name]))
        for row in connection.execute(enrolled)
    }


@frozen
class Presence:
    name: str
    connected: bool
    targets: tuple[str, ...]
    slots: int
    memory_mb: int
    vitals: Vitals


_REPORTED = slaves.c["connected", "targets", "slots", "memory_mb", "vitals"]
_SEEN = json_rows("seen", slaves.c.name, *_REPORTED)
_RECORD_PRESENCE = (
    update(slaves)
    .where(slaves.c.name == _SEEN.c.name)
    .values({column.name: _SEEN.c[column.name] for column in _REPORTED})
    .values(seen_at=case((_SEEN.c.connected, func.now()), else_=slaves.c.seen_at))
)


def record_presence(connection: Connection, seen: Sequence[Presence]) -> None:
    if seen:
        connection.execute(_RECORD_PRESENCE, {"seen": json.dumps(to_json(list(seen)))})


def read_presence(connection: Connection, name: str) -> Presence | None:
    """What a slave last reported, or None while it is not connected."""
    row = connection.execute(select(slaves.c.name, *_REPORTED).filter_by(name=name, connected=True)).first()
    return from_json(Presence, {**row._mapping, "vitals": row.vitals or {}}) if row else None


def mark_all_absent(connection: Connection) -> None:
    connection.execute(update(slaves).where(slaves.c.connected).values(connected=False))


def largest_memory(connection: Connection, target: str) -> int:
    """The most memory that any slave has for a build of the target. One that is restarting counts."""
    lately = slaves.c.connected | (slaves.c.seen_at > func.now() - timedelta(minutes=10))
    query = select(func.max(slaves.c.memory_mb)).where(~slaves.c.revoked, lately)
    return connection.scalar(query.where(slaves.c.targets.contains([target]))) or 0
