import contextlib

import pytest

from tests.support.slaves import FakeSlave, enrol, running_master


@pytest.fixture
def master(farm):
    with running_master(farm) as running:
        yield running


@pytest.fixture
def connect(farm, master):
    """A function that enrolls a fake slave and connects it."""
    with contextlib.ExitStack() as stack:

        def connect(name="pi", **hello):
            return stack.enter_context(FakeSlave(enrol(farm, name, master.address))).connect(**hello)

        yield connect
