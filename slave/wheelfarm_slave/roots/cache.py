"""The cache that slaves share: entries that are made once, never change, and are evicted when least used.

An entry is `KIND/KEY/`, with its `content` and its `size`. Locks are on the folders themselves, so the
kernel drops them when a process dies. A user holds a shared lock. A maker holds `KIND/KEY.making` and ends
by renaming it. An evictor needs the exclusive lock, and so never takes what is in use.
"""

import fcntl
import hashlib
import itertools
import json
import os
import tempfile
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from wheelfarm_slave.sandbox.host_programs import remove_tree, run_program, writing_to

_FORMAT = "v1"
_MAKING = ".making"
_EVICTED = ".evicted"
_MEMOS = "memos"
_MEMO_LIFETIME = 86400
_FEW_FILES = 20
_DESCRIPTIONS = {
    "contents": "a copy of the archive's Contents lists",
    "crates": "a copy of the Rust crates",
    "file-indexes": "the index of the archive's Contents lists",
    "images": "the root of the target's image",
    "installed": "the layer of a build requirement",
    "layers": "a root or a layer of Debian packages",
    "lists": "a copy of the archive's package lists",
    "native-tools": "a layer of native tools",
    "pythons": "the layer of the target's Python",
}


def cache_key(*parts: object) -> str:
    """A name that stands for the parts, which are JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def generation_key(key: str, generation: int) -> str:
    """An entry never changes, so its update is another. A generation is the Unix time of an update."""
    return f"{key}-{generation}" if generation else key


class Cache:
    """One user's view of the cache. What it hands out stays until it is closed."""

    def __init__(
        self,
        path: Path,
        limit_mb: int | None = None,
        on_wait: Callable[[str], None] = lambda text: None,
        updated_to: int = 0,
    ) -> None:
        self.updated_to = updated_to
        """The oldest generation of package lists and layers that this user takes without a check."""
        self.path = path.absolute()
        self._entries = self.path / _FORMAT
        self._limit_mb = limit_mb
        self._on_wait = on_wait
        self._held: dict[Path, int] = {}
        self._has_grown = False

    def __enter__(self) -> "Cache":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Trim the cache to its limit, sparing what was just used, and then let go of that."""
        try:
            if self._has_grown and self._limit_mb is not None:
                self.evict(self._limit_mb)
        finally:
            while self._held:
                os.close(self._held.popitem()[1])

    def find(self, kind: str, key: str) -> Path | None:
        """The entry's content, if it has been made."""
        entry = self._entries / kind / key
        if entry not in self._held:
            with writing_to(self.path):
                lock = lock_folder(entry, fcntl.LOCK_SH)
                if lock is None:
                    return None
                if self._held.setdefault(entry, lock) != lock:
                    os.close(lock)
                os.utime(entry)
        return entry / "content"

    def in_use(self, kinds: Collection[str]) -> list[Path]:
        """The content of each entry of those kinds that this user has been handed."""
        return [entry / "content" for entry in self._held if entry.parent.name in kinds]

    def keys(self, kind: str, prefix: str) -> list[str]:
        """The keys of finished entries that start with the prefix."""
        found = (self._entries / kind).glob(f"{prefix}*")
        return [entry.name for entry in found if entry.suffix not in (_MAKING, _EVICTED)]

    def newest_generation(self, kind: str, key: str) -> int | None:
        """Among the entries named by `generation_key`, or None if there are none."""
        return max((int(found.partition("-")[2] or 0) for found in self.keys(kind, key)), default=None)

    def entry(self, kind: str, key: str, make: Callable[[Path], None]) -> Path:
        """The entry's content. If there is none, `make` fills an empty folder while other users wait."""
        while (content := self.find(kind, key)) is None:
            with writing_to(self.path):
                self._make(self._entries / kind / key, make)
        return content

    def measure_again(self, content: Path) -> None:
        """For the one kind of entry that its users write to, so that eviction knows what it has grown to."""
        # Another build may delete a file meanwhile, and then measures it itself.
        with writing_to(self.path), suppress(FileNotFoundError):
            size = _size(content)
            with tempfile.NamedTemporaryFile("w", dir=content.parent, delete=False) as file:
                file.write(str(size))
            Path(file.name).replace(content.parent / "size")
        self._has_grown = True

    def recall(self, key: str, max_age: float) -> str | None:
        """The text that was remembered under the key, unless it is older than `max_age` seconds."""
        memo = self._entries / _MEMOS / key
        try:
            return memo.read_text() if 0 <= time.time() - memo.stat().st_mtime < max_age else None
        except FileNotFoundError:
            return None

    def remember(self, key: str, text: str) -> None:
        folder = self._entries / _MEMOS
        with writing_to(self.path):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
                file.write(text)
            Path(file.name).replace(folder / key)

    def evict(self, limit_mb: int) -> None:
        """Remove what dead processes left, and then the entries unused for longest, down to the limit."""
        finished = []
        for entry in self._entries.glob("*/*"):
            with suppress(FileNotFoundError):
                used = entry.stat().st_mtime
                if entry.parent.name == _MEMOS:
                    if time.time() - used > _MEMO_LIFETIME:
                        entry.unlink()
                elif entry.suffix in (_MAKING, _EVICTED):
                    _remove_unless_held(entry)
                else:
                    finished.append((used, int((entry / "size").read_text()), entry))
        excess = sum(size for _, size, _ in finished) - limit_mb * 2**20
        for _, size, entry in sorted(finished):
            if excess > 0 and _remove_unless_held(entry):
                excess -= size

    def _make(self, entry: Path, make: Callable[[Path], None]) -> None:
        making = entry.with_name(entry.name + _MAKING)
        making.parent.mkdir(parents=True, exist_ok=True)
        # Not exist_ok, which fails if another maker renames the folder at that moment.
        with suppress(FileExistsError):
            making.mkdir()
        lock = lock_folder(making, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if lock is None:
            what = _DESCRIPTIONS.get(entry.parent.name, "a part of the cache")
            self._on_wait(f"waiting for another build, which is making {what}")
            # The folder becomes the entry. To wait for it exclusively would be to wait for all its users too.
            if (shared := lock_folder(making, fcntl.LOCK_SH)) is not None:
                os.close(shared)
            return
        try:
            if entry.exists():
                remove_tree(making)
                return
            # A killed maker leaves its content, and beside it any scratch folders.
            for leftover in making.glob("*/"):
                remove_tree(leftover)
            (making / "content").mkdir()
            make(making / "content")
            (making / "size").write_text(str(_size(making)))
            _flush(making)
            making.rename(entry)
            self._has_grown = True
        except BaseException:
            if _is_at(lock, making):
                _discard(making)
            raise
        finally:
            os.close(lock)


def lock_folder(folder: Path, mode: int) -> int | None:
    """A locked descriptor of the folder, or None if it is gone by the time that the lock is had."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return None
    is_locked = False
    try:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, mode)
            is_locked = _is_at(descriptor, folder)
    finally:
        if not is_locked:
            os.close(descriptor)
    return descriptor if is_locked else None


def _is_at(descriptor: int, folder: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), folder.stat())
    except FileNotFoundError:
        return False


def _remove_unless_held(folder: Path) -> bool:
    lock = lock_folder(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    if lock is None:
        return False
    try:
        _discard(folder)
    finally:
        os.close(lock)
    return True


def _discard(folder: Path) -> None:
    """Rename first, so that a removal that is cut short never leaves half an entry under its key."""
    remove_tree(folder.rename(folder.with_name(os.urandom(8).hex() + _EVICTED)))


def _size(folder: Path) -> int:
    return sum(
        os.lstat(f"{parent}/{name}").st_blocks * 512
        for parent, folders, files in os.walk(folder)
        for name in (*folders, *files)
    )


def _flush(folder: Path) -> None:
    """Put an entry on the disk before it gets its name, or a power cut could leave one with empty files."""
    paths = list(itertools.islice(folder.rglob("*"), _FEW_FILES + 1))
    if len(paths) > _FEW_FILES:
        run_program(["sync", "--file-system", folder])
        return
    for path in paths:
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                os.fsync(file.fileno())
