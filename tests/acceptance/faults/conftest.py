import pytest

from tests.support.namespaces import Link, namespace
from tests.support.rig import Rig
from tests.support.upstream import MockUpstream


@pytest.fixture
def tools_upstream():
    with MockUpstream() as upstream:
        upstream.pass_through("pip")
        yield upstream


@pytest.fixture
def rig(tmp_path, tools_upstream):
    with Rig(tmp_path, tools_upstream) as rig:
        yield rig


@pytest.fixture
def network(rig):
    return rig.enter_context(namespace("--net"))


@pytest.fixture
def link(rig, network):
    """The way to a master that is started with `network.prefix`."""
    return rig.enter_context(Link(network, rig.address.split(":")[1]))
