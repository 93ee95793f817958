"""Building the broken sample projects for real, against a mock upstream."""

import pytest

from tests.support.broken_projects import BUILD_TOOLS, Builder
from tests.support.upstream import MockUpstream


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
