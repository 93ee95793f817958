"""The tokens that admit clients to a private farm, or let them upload. Only their hashes are stored."""

import hashlib
import re
import secrets
from datetime import datetime, timedelta

from sqlalchemy import Connection, delete, func, or_, select, update
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.system.user_files import suggestion
from wheelfarm_master.db.tables import tokens

USER = "__token__"

TRUST_SECONDS = 1.0
"""How long a web process may go by one look at a token. Whoever revokes one waits this long afterwards."""

_TOKEN = re.compile(r"wf_[0-9a-f]{40}")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,62}")
_USE_PRECISION = timedelta(seconds=10)


@frozen
class TokenRecord:
    name: str
    created_at: datetime
    last_used_at: datetime | None
    can_upload: bool


_RECORDS = select(*tokens.c["name", "created_at", "last_used_at", "can_upload"])


def token_hash(token: str) -> str | None:
    """None for what can't be a token. With 160 random bits, a token needs no salt and no slow hash."""
    return hashlib.sha256(token.encode()).hexdigest() if _TOKEN.fullmatch(token) else None


def _check_name(name: str) -> None:
    if _TOKEN.search(name):
        raise UsageError("That is a token, and not a name", "Name it for whoever will use it, such as pi-1.")
    if not _NAME.fullmatch(name):
        remedy = "Use up to 63 letters, digits, '.', '_', '@' and '-'."
        raise UsageError(f"{name[:100]!r} can't be a token's name", remedy)


def add_token(connection: Connection, name: str, *, can_upload: bool = False) -> str:
    """Returns the token, which can't be recovered later."""
    _check_name(name)
    token = f"wf_{secrets.token_hex(20)}"
    row = (
        insert(tokens)
        .values(name=name, sha256=token_hash(token), can_upload=can_upload)
        .on_conflict_do_nothing()
    )
    if connection.scalar(row.returning(tokens.c.name)) is None:
        remedy = f"Choose another name, or first run `wheelfarm token revoke {name}`."
        raise FarmError(f"There is already a token named {name}", remedy)
    return token


def revoke_token(connection: Connection, name_or_token: str) -> str:
    """Returns its name. Whoever finds a leaked token has the token, and may not know its name."""
    if digest := token_hash(name_or_token):
        chosen = tokens.c.sha256 == digest
    else:
        _check_name(name_or_token)
        chosen = tokens.c.name == name_or_token
    name: str | None = connection.scalar(delete(tokens).where(chosen).returning(tokens.c.name))
    if name is not None:
        return name
    names = [record.name for record in list_tokens(connection)]
    if digest or not names:
        raise FarmError("The farm has no such token", "`wheelfarm token list` shows those that it has.")
    raise FarmError(f"There is no token named {name_or_token}", suggestion(name_or_token, names))


def list_tokens(connection: Connection) -> list[TokenRecord]:
    return [TokenRecord(*row) for row in connection.execute(_RECORDS.order_by(tokens.c.name))]


def find_token(connection: Connection, digest: str) -> TokenRecord | None:
    row = connection.execute(_RECORDS.filter_by(sha256=digest)).first()
    return TokenRecord(*row) if row else None


def record_use(connection: Connection, digest: str) -> None:
    """A token in constant use is written only now and then."""
    used = tokens.c.last_used_at
    is_stale = or_(used.is_(None), used < func.now() - _USE_PRECISION)
    connection.execute(
        update(tokens).where(tokens.c.sha256 == digest, is_stale).values(last_used_at=func.now())
    )
