import pytest

from tests.support.site import serving
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.farm import open_farm


@pytest.fixture
def farm(request, environment, upstream):
    """A farm on the mock upstream, with any variables that the test gives as its indirect parameter."""
    environment |= {f"WHEELFARM_{name}": value for name, value in getattr(request, "param", {}).items()}
    with open_farm(load_settings(environment)) as opened:
        yield opened


@pytest.fixture
def site(farm):
    with serving(farm) as served:
        yield served
