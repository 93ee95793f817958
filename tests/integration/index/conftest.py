import pytest

from tests.support.site import serving
from wheelfarm_master.farm import open_farm
from wheelfarm_master.settings.loading import load_settings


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
