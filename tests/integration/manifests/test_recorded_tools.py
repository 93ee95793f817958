"""The recorded choices that the unit tests compare with are still those of the real tools."""

import pytest

from tests.support.clients import install_clients
from tests.support.project_tools import publish_releases, recorded, run_tool
from tests.support.upstream import MockUpstream


@pytest.mark.parametrize("name", ["uv-overrides", "poetry-or-narrowed"])
def test_the_tool_still_chooses_what_was_recorded(name, tmp_path):
    with MockUpstream() as upstream:
        publish_releases(upstream, tmp_path / "wheels")
        result = run_tool(name, upstream, tmp_path / name, [install_clients()])
    assert result["installed"] == recorded()[name]["installed"]
