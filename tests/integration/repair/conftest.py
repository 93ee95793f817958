"""Building the broken sample projects for real, against a mock upstream."""

import itertools

import pytest

from tests.support.projects import order_for, project_files, write_sdist
from tests.support.slots import NATIVE, LocalFarm, make_slot
from tests.support.upstream import MockUpstream
from wheelfarm_slave.pipeline import build

BUILD_TOOLS = (
    *("pip", "setuptools", "wheel", "packaging", "cython", "numpy", "cmake", "six", "pybind11", "maturin"),
    *("setuptools-scm", "vcs-versioning", "setuptools-rust", "semantic-version", "typing-extensions"),
)


class Builder:
    def __init__(self, folder, upstream):
        self.upstream = upstream
        self.farm = LocalFarm()
        self._folders = (folder / str(number) for number in itertools.count())

    def __call__(self, project, target=NATIVE, *, content=None, **fields):
        """Build a folder of tests/packages/broken, or an sdist with that content. `slot` is then its slot."""
        files = project_files("broken/base")
        files |= {name.removesuffix(".in"): text for name, text in project_files(f"broken/{project}").items()}
        folder = next(self._folders)
        sdist = write_sdist(folder, "broken", "1.0", files)
        if content is not None:
            sdist.write_bytes(content)
        self.upstream.add(sdist)
        self.slot = make_slot(folder, farm=self.farm)
        url = f"{self.upstream.origin}/files/{sdist.name}"
        report = build(order_for(sdist, url, self.upstream.url, target, **fields), self.slot)
        print(self.slot.log.read_text()[-20000:])
        return report


@pytest.fixture(scope="session")
def tools_upstream():
    """One for all tests, since the cache keeps what it learns of an upstream under its address."""
    with MockUpstream() as upstream:
        upstream.pass_through(*BUILD_TOOLS)
        yield upstream


@pytest.fixture
def builder(tmp_path, tools_upstream):
    return Builder(tmp_path, tools_upstream)


@pytest.fixture
def private_builder(tmp_path):
    """For a test that puts projects of its own upstream."""
    with MockUpstream() as upstream:
        upstream.pass_through(*BUILD_TOOLS)
        yield Builder(tmp_path, upstream)
