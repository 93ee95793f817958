"""The master's key and the operator's recipes, kept alike in the homes of a farm that has no shared folder.

The database carries them from one home to the others.
"""

import base64
import contextlib
import hashlib
import json
import logging
from collections.abc import Mapping
from pathlib import Path

from sqlalchemy import Connection, Engine

from wheelfarm_common.system.durable_files import make_folder, write_private
from wheelfarm_master.db.locks import Lock, lock_until_commit
from wheelfarm_master.db.state import read_state, write_state

_log = logging.getLogger(__name__)

_LAST_SYNC = ".last-sync.json"
"""In the recipes folder, so that deleting the whole folder fetches it again and deletes nothing elsewhere."""

_MAX_FILE_BYTES = 4 * 2**20


def sync_home(database: Engine, home: Path) -> None:
    for sync in (_sync_key, _sync_recipes):
        # A web process may be unable to write to the home. It needs neither.
        with contextlib.suppress(OSError), database.connect() as connection:
            lock_until_commit(connection, Lock.SHARED_FILES)
            sync(connection, home)


def _sync_key(connection: Connection, home: Path) -> None:
    """The first home to come gives the farm its key."""
    file = home / "keys" / "master.key"
    file.parent.mkdir(mode=0o700, exist_ok=True)
    own = file.read_text(errors="replace").strip() if file.exists() else None
    shared = read_state(connection, "master_key") or own or _new_key()
    if own != shared:
        if own:
            _set_aside(file)
        write_private(file, f"{shared}\n".encode())
    if read_state(connection, "master_key") is None:
        write_state(connection, "master_key", shared)
        connection.commit()


def _new_key() -> str:
    import zmq  # Late, since most commands never need it.

    return zmq.curve_keypair()[1].decode()


def _set_aside(file: Path) -> None:
    kept = file.rename(file.with_name(f".{file.name}.replaced"))
    _log.warning("%s differed from the farm's, which has replaced it. The old one is %s.", file, kept)


def _digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def merge(own: Mapping[str, bytes], shared: Mapping[str, bytes], last: Mapping[str, str]) -> dict[str, bytes]:
    """Each file from the side that has changed it since the `last` digests. If both have, the shared one."""
    merged = {}
    for name in {*own, *shared}:
        chosen = own.get(name) if _digest(shared.get(name)) == last.get(name) else shared.get(name)
        if chosen is not None:
            merged[name] = chosen
    return merged


def _is_shared(name: Path) -> bool:
    return not name.is_absolute() and not any(part.startswith(".") for part in name.parts)


def _sync_recipes(connection: Connection, home: Path) -> None:
    folder = home / "recipes"
    last: dict[str, str] = {}
    with contextlib.suppress(FileNotFoundError, ValueError):
        last = json.loads((folder / _LAST_SYNC).read_bytes())
    files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    own = {
        str(name): path.read_bytes()
        for name, path in files.items()
        if _is_shared(name) and path.stat().st_size <= _MAX_FILE_BYTES
    }
    stored = read_state(connection, "recipes")
    if stored is None:
        last = {}  # It is from another database, or from before a move. It must not delete anything.
    shared = {name: base64.b64decode(text) for name, text in (stored or {}).items() if _is_shared(Path(name))}
    merged = merge(own, shared, last)
    for name in {*own, *merged}:
        if own.get(name) != merged.get(name):
            if name in own and _digest(own[name]) != last.get(name):
                _set_aside(folder / name)
            if name in merged:
                make_folder((folder / name).parent)
                write_private(folder / name, merged[name])
            else:
                (folder / name).unlink(missing_ok=True)
    if merged != shared:
        texts = {name: base64.b64encode(content).decode() for name, content in merged.items()}
        write_state(connection, "recipes", texts)
    # The commit comes first. After a crash just here, both sides have changed alike, which is no conflict.
    connection.commit()
    if (digests := {name: _digest(content) for name, content in merged.items()}) != last:
        write_private(folder / _LAST_SYNC, json.dumps(digests).encode())


def stop_sharing(connection: Connection) -> None:
    """For a farm that has gone back to one home."""
    for key in ("master_key", "recipes"):
        write_state(connection, key, None)
