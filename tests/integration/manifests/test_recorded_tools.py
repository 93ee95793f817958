"""The recorder of the tools' choices still works, and agrees with its recording. uv is the quick one."""

from tests.support.clients import install_clients
from tests.support.project_tools import publish_releases, recorded, run_tool
from tests.support.upstream import MockUpstream


def test_uv_still_chooses_what_was_recorded(tmp_path):
    name = "uv-overrides"
    with MockUpstream() as upstream:
        publish_releases(upstream, tmp_path / "wheels")
        result = run_tool(name, upstream, tmp_path / name, [install_clients()])
    assert result["installed"] == recorded()[name]["installed"]
