"""Entries that move from the master's cache to a slave's."""

import shutil
from dataclasses import replace

import pytest

from tests.support.apt_archive import AptArchive
from tests.support.slots import NATIVE
from wheelfarm_common.model.builds import BuildOrder, Sdist
from wheelfarm_slave.building.errors import DownloadError
from wheelfarm_slave.roots.apt import Apt
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.packs import pack_entry
from wheelfarm_slave.service.head_start import take_packs

ORDER = BuildOrder("a", "1", NATIVE, Sdist("a.zip", "u"), "u", 5)


class Master:
    """It offers all that the cache has in use."""

    def __init__(self, cache):
        contents = cache.in_use(["lists", "layers"])
        self.files = {pack: file for file, pack in (pack_entry(cache, each) for each in contents)}
        self.questions = 0

    def packs(self):
        self.questions += 1
        return list(self.files)

    def fetch(self, pack, destination):
        if not self.files[pack].exists():
            raise DownloadError("It has gone")
        shutil.copyfile(self.files[pack], destination)


@pytest.fixture
def caches(tmp_path):
    with Cache(tmp_path / "master") as masters, Cache(tmp_path / "slave") as slaves:
        yield masters, slaves


def test_a_slaves_apt_reads_the_masters_lists_with_its_own_settings(caches, tmp_path):
    masters, slaves = caches
    with AptArchive(tmp_path / "archive", NATIVE.suite, NATIVE.machine.debian) as archive:
        archive.add("libown", "1", {"usr/lib/own": ""})
        archive.publish()
        target = replace(NATIVE, mirror=archive.url, keyring=archive.keyring)
        assert Apt(target, masters, print).has("libown")
    [state] = masters.in_use(["lists"])
    with (state / "etc/apt/apt.conf").open("a") as settings:
        settings.write('Acquire::http::Proxy "http://user:secret@proxy.example";\n')
    take_packs(replace(ORDER, target=target), slaves, Master(masters), print)
    [taken] = slaves.in_use(["lists"])
    assert [file for file in taken.rglob("*") if file.is_file() and b"secret" in file.read_bytes()] == []
    assert Apt(target, slaves, print).version("libown") == "1"


def test_a_pack_that_is_lost_or_has_a_link_to_the_host_is_left_out_and_the_rest_arrive(caches):
    masters, slaves = caches
    for kind, key in (("layers", "0"), ("layers", "1"), ("lists", "2")):
        masters.entry(kind, key, lambda content: (content / "etc").symlink_to("elsewhere"))
    master, said = Master(masters), []
    next(file for pack, file in master.files.items() if pack.key == "1").unlink()
    take_packs(ORDER, slaves, master, said.append)
    assert (slaves.keys("layers", ""), slaves.keys("lists", "")) == (["0"], [])
    assert sorted(line.partition(". ")[2] for line in said[2:]) == [
        "It has gone",
        "lists-2.tar.zst holds a link",
    ]


def test_a_slave_asks_again_when_roots_are_due_for_updates_and_not_for_each_job(caches):
    master = Master(caches[0])
    for order in (ORDER, ORDER, replace(ORDER, updated_to=1)):
        take_packs(order, caches[1], master, print)
    assert master.questions == 2
