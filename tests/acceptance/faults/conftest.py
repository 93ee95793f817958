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
def rig(tmp_path, tools_upstream, new_database, request):
    # A master in another user namespace can't reach the tests' server, so it gets a private cluster.
    variables = {} if "network" in request.fixturenames else {"WHEELFARM_DATABASE_URL": new_database()}
    with Rig(tmp_path, tools_upstream, **variables) as rig:
        yield rig


@pytest.fixture
def network(rig):
    return rig.enter_context(namespace("--net"))


@pytest.fixture
def link(rig, network):
    """The way to a master that is started with `network.prefix`."""
    return rig.enter_context(Link(network, rig.address.split(":")[1]))
