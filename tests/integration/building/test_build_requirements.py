"""Build requirements, from upstream's page to an import in the sandbox."""

import uuid
from datetime import UTC, datetime

import pytest

from tests.support.slots import LocalFarm
from tests.support.upstream import Reply
from tests.support.wheels import make_wheel
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_slave.building.errors import (
    CorruptArchiveError,
    DownloadError,
    NoWheelError,
    UnsatisfiableError,
    UrlRequirementError,
)

LOGIN_PAGE = Reply(200, b"<html><title>Sign in</title><form></form></html>", (("Content-Type", "text/html"),))


@pytest.fixture
def tool():
    """A name of its own, since the shared cache remembers what a requirement led to."""
    return f"tool{uuid.uuid4().hex}"


@pytest.mark.parametrize("speaks_json", [True, False])
def test_a_requirement_is_installed_whole_from_an_upstream_with_a_login(bench, tmp_path, tool, speaks_json):
    files = {
        f"{tool}.py": "def main():\n    print('the script ran')\n",
        f"{tool}.pth": "import os; os.environ['PTH'] = 'the pth ran'\n",
        f"{tool}-1.0.data/scripts/data-script": "#!python\nprint('the data script ran')\n",
        f"{tool}-1.0.dist-info/entry_points.txt": f"[console_scripts]\nTool = {tool}:main\n",
    }
    bench.upstream.speaks_json = speaks_json
    bench.upstream.add(make_wheel(tmp_path, tool, files=files))
    bench.upstream.add(make_wheel(tmp_path, tool, "2.0"), requires_python=">=4")
    code = (
        "import importlib.util, os\n"
        f"print('compiled:', os.path.exists(importlib.util.find_spec('{tool}').cached))\n"
        "print(os.environ)\nos.system('Tool; data-script')"
    )
    # The farm's pip comes first, since the mock hands that on to an index that has no login.
    bench.build(bench.order())
    login = bench.upstream.require_login("farm", "hunter2")
    result = bench.build(bench.order(code=code, requires=[tool], upstream=login))
    assert result.trial.inputs.pins == (f"{tool}==1.0",)
    for words in ("the script ran", "the pth ran", "the data script ran", "compiled: True"):
        assert words in result.log
    assert "hunter2" not in result.log


def test_a_build_cannot_change_the_environment_of_the_next(bench, tmp_path, tool):
    bench.upstream.add(make_wheel(tmp_path, tool, files={f"{tool}.py": "STATE = 'clean'\n"}))
    code = f"import {tool} as t\nprint('found', t.STATE)\nopen(t.__file__, 'w').write('STATE = \"changed\"')"
    order = bench.order(code=code, requires=[tool])
    assert bench.build(order).trial.wheels
    assert "found clean" in bench.build(order).log


def test_a_requirement_without_a_wheel_is_taken_from_the_farm_with_its_libraries(bench, tmp_path, tool):
    bench.upstream.add(f"{tool}-1.0.tar.gz")
    order = bench.order(code="import ctypes\nctypes.CDLL('libyaml-0.so.2')", requires=[f"{tool}>=1"])
    with pytest.raises(NoWheelError) as raised:
        bench.build(order)
    assert raised.value.requirements == (f"{tool}>=1",)

    farm = LocalFarm()
    farm.publish(make_wheel(tmp_path, tool), runtime_packages=["libyaml-0-2"])
    trial = bench.build(order, slot=bench.slot(farm=farm)).trial
    assert trial.wheels
    assert list(trial.inputs.debian_packages) == ["libyaml-0-2"]

    farm.publish(make_wheel(tmp_path, tool, "1.1"))
    assert bench.build(order, slot=bench.slot(farm=farm)).trial.inputs.pins == (f"{tool}==1.1",)


def test_a_private_requirement_never_comes_from_upstream(bench, tmp_path, tool):
    bench.upstream.add(make_wheel(tmp_path, tool, "99.0"))
    farm, order = LocalFarm(), bench.order(requires=[tool])
    farm.publish(make_wheel(tmp_path, tool))
    assert bench.build(order, slot=bench.slot(farm=farm)).trial.inputs.pins == (f"{tool}==99.0",)
    farm.private_names.add(tool)
    bench.upstream.requests.clear()
    assert bench.build(order, slot=bench.slot(farm=farm)).trial.inputs.pins == (f"{tool}==1.0",)
    assert tool not in bench.upstream.page_requests()


def test_period_tools_are_those_of_the_releases_date(bench, tmp_path, tool):
    for version, year in (("1.0", 2015), ("2.0", 2018), ("3.0", 2024)):
        bench.upstream.add(make_wheel(tmp_path, tool, version), uploaded=datetime(year, 1, 1, tzinfo=UTC))
    order = bench.order(requires=[tool], released=int(datetime(2020, 1, 1, tzinfo=UTC).timestamp()))
    assert bench.build(order, Recipe(period_tools=True)).trial.inputs.pins == (f"{tool}==2.0",)


def test_a_url_that_the_backend_asks_for_is_refused_and_never_fetched(bench, tool):
    wanted = f"{tool} @ {bench.upstream.origin}/files/{tool}.whl"
    backend = f"def get_requires_for_build_wheel(config_settings=None):\n    return [{wanted!r}]\n"
    with pytest.raises(UrlRequirementError):
        bench.build(bench.order(files={"backend.py": backend}))
    assert not any(tool in request.path for request in bench.upstream.requests)


def test_an_unknown_requirement_is_unsatisfiable(bench, tool):
    with pytest.raises(UnsatisfiableError, match=tool):
        bench.build(bench.order(requires=[tool]))


@pytest.mark.parametrize("speaks_json", [True, False])
@pytest.mark.parametrize("fault", ["garbage", "empty", "half", 401, LOGIN_PAGE])
def test_a_bad_page_is_not_taken_for_a_missing_project(bench, tmp_path, tool, fault, speaks_json):
    bench.upstream.speaks_json = speaks_json
    bench.upstream.add(make_wheel(tmp_path, tool))
    bench.upstream.fail(fault, f"/simple/{tool}/")
    with pytest.raises(DownloadError):
        bench.build(bench.order(requires=[tool]))


def test_a_wheel_that_reaches_outside_its_layer_is_refused(bench, tmp_path, tool):
    bench.upstream.add(make_wheel(tmp_path, tool, files={f"{tmp_path}/escaped.py": ""}))
    with pytest.raises(CorruptArchiveError, match="outside"):
        bench.build(bench.order(requires=[tool]))
    assert not (tmp_path / "escaped.py").exists()


def test_a_wheel_that_cannot_be_laid_out_is_not_the_machines_fault(bench, tmp_path, tool):
    bench.upstream.add(make_wheel(tmp_path, tool, files={"a": "a file", "a/b/c": "below a file"}))
    with pytest.raises(CorruptArchiveError, match=tool):
        bench.build(bench.order(requires=[tool]))
