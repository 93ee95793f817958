import os
import queue
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.commands import wait_for
from wheelfarm_common.model.errors import MachineError
from wheelfarm_slave.roots.cache import Cache

KILLED_MAKER = """
import os, pathlib, sys
from wheelfarm_slave.roots.cache import Cache
def make(folder):
    (folder / "half").touch()
    (folder.parent / "half").mkdir()
    os.kill(os.getpid(), 9)
cache = Cache(pathlib.Path(sys.argv[1]))
cache.entry("things", "a", make)
"""
SECOND_USER = """
import pathlib, sys
from wheelfarm_slave.roots.cache import Cache
Cache(pathlib.Path(sys.argv[1])).entry("things", "a", lambda folder: sys.exit("made twice"))
"""


def megabyte(folder):
    (folder / "data").write_bytes(os.urandom(2**20))


def add(path, key, limit_mb=None):
    with Cache(path, limit_mb) as cache:
        return cache.entry("things", key, megabyte)


def kept(path):
    return sorted(Cache(path).keys("things", ""))


def test_users_that_come_together_make_an_entry_once(tmp_path):
    made = []

    def use(_):
        with Cache(tmp_path) as cache:
            content = cache.entry("things", "a", lambda folder: (made.append(1), megabyte(folder)))
            return (content / "data").read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(use, range(8)))) == 1
    assert made == [1]


def test_a_user_that_waited_for_the_maker_goes_on_while_the_maker_uses_the_entry(tmp_path):
    """The waiter is held still, so that the maker is the first to lock what it has made."""
    with ExitStack() as stack, Cache(tmp_path) as maker:
        waiters = []

        def make(_):
            waiter = stack.enter_context(subprocess.Popen([sys.executable, "-c", SECOND_USER, tmp_path]))
            stack.callback(waiter.kill)
            waiters.append(waiter)
            wait_for(lambda: re.search(rf"-> FLOCK .* {waiter.pid} ", Path("/proc/locks").read_text()))
            waiter.send_signal(signal.SIGSTOP)
            os.waitpid(waiter.pid, os.WUNTRACED)

        maker.entry("things", "a", make)
        waiters[0].send_signal(signal.SIGCONT)
        assert waiters[0].wait(20) == 0


def test_what_a_killed_maker_left_is_never_used(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED_MAKER, tmp_path]).returncode == -9
    assert kept(tmp_path) == []
    assert [path.name for path in add(tmp_path, "a").iterdir()] == ["data"]
    assert not list(tmp_path.rglob("half"))


def test_eviction_clears_what_a_killed_maker_left(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_MAKER, tmp_path])
    add(tmp_path, "b", limit_mb=100)
    assert not list(tmp_path.rglob("half"))


def test_a_maker_that_fails_leaves_nothing(tmp_path):
    with Cache(tmp_path) as cache, pytest.raises(ZeroDivisionError):
        cache.entry("things", "a", lambda folder: (megabyte(folder), 1 / 0))
    assert not list(tmp_path.rglob("data"))


def test_the_entries_unused_for_longest_go_first(tmp_path):
    for age, key in enumerate("abc"):
        os.utime(add(tmp_path, key).parent, (age, age))
    add(tmp_path, "a")
    add(tmp_path, "d", limit_mb=3)
    assert kept(tmp_path) == ["a", "d"]


def test_an_entry_in_use_is_never_evicted(tmp_path):
    with Cache(tmp_path) as user:
        user.entry("things", "a", megabyte)
        add(tmp_path, "b")
        Cache(tmp_path).evict(0)
        assert kept(tmp_path) == ["a"]


def test_users_always_find_whole_entries_while_others_evict(tmp_path):
    def use(number):
        with Cache(tmp_path, limit_mb=0) as cache:
            return (cache.entry("things", str(number % 3), megabyte) / "data").stat().st_size

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(use, range(60))) == {2**20}


def test_a_memo_is_forgotten_with_age(tmp_path):
    cache = Cache(tmp_path)
    cache.remember("key", "text")
    assert [cache.recall("key", 600), cache.recall("key", 0), cache.recall("other", 600)] == [
        "text",
        None,
        None,
    ]


def test_a_cache_that_is_no_folder_is_the_machines_fault(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(MachineError, match="Cannot write"):
        add(tmp_path / "file", "a")


def test_a_user_that_waits_says_what_is_being_made(tmp_path):
    waits = queue.SimpleQueue()

    def make(folder):
        waiter.start()
        assert waits.get(timeout=60) == "waiting for another build, which is making a layer of native tools"

    with Cache(tmp_path) as maker, Cache(tmp_path, on_wait=waits.put) as other:
        waiter = threading.Thread(target=other.entry, args=("native-tools", "a", make))
        maker.entry("native-tools", "a", make)
        waiter.join()
