"""A slave with an empty cache takes its roots and lists from the master's machine."""

import shutil

from tests.support.commands import running, wheelfarm_json
from tests.support.projects import make_sdist
from tests.support.slaves import enrol, running_master


def test_a_new_slave_builds_a_c_extension_without_making_a_root_or_a_list(
    upstream, farm, environment, tmp_path
):
    upstream.add(make_sdist("c-extension", tmp_path))
    upstream.pass_through("pip", "setuptools")
    config, cache = tmp_path / "pi.toml", tmp_path / "cache"
    with running_master(farm) as master:
        config.write_text(enrol(farm, "pi", master.address, roots_from_master=True).as_toml())
        with running({"WHEELFARM_CACHE": str(cache)}, "--config", config, program="wheelfarm-slave") as slave:
            [result] = wheelfarm_json(environment, "add", "c-extension", "--wait")
            said = slave.output()
    made = {kind.name for kind in (cache / "v1").iterdir()}
    shutil.rmtree(cache)
    assert (result["state"], result["slave"], result["warnings"]) == ("built", "pi", [])
    assert "of roots and lists for bookworm-x86_64 from the master" in said
    assert [work for work in ("making the", "fetching the", "indexing") if work in said] == []
    assert {"layers", "lists", "file-indexes"} <= made
    assert made.isdisjoint({"debs", "sources"})
