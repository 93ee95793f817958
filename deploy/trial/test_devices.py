"""Real releases on bullseye, on an image that is made as python:3.13-slim is, and as manylinux wheels."""

import re
from contextlib import closing
from pathlib import Path

import pytest

from deploy.trial.machines import CACHE
from deploy.trial.python_image import pushed, python_image
from tests.support.commands import wheelfarm, wheelfarm_json
from tests.support.projects import PACKAGES
from tests.support.slots import NATIVE, LocalFarm
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.config.settings import configured_index
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.environments import Environments
from wheelfarm_slave.building.resolution import BuildRequirements
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.runner import capture
from wheelfarm_slave.wheel_edit.manylinux import REQUIREMENTS

pytestmark = pytest.mark.timeout(3600)

YAML = "pyyaml==6.0.2"
PARSES = "import yaml; assert yaml.load('[1]', yaml.CLoader) == [1]"


def new_farm(home, target, table=""):
    (home / "wheelfarm.toml").write_text(f'default_target = "{target}"\n[targets.{target}]\n{table}')
    return {"WHEELFARM_HOME": str(home), "WHEELFARM_CACHE": str(CACHE)}


@pytest.fixture(scope="module")
def bullseye(tmp_path_factory):
    return new_farm(tmp_path_factory.mktemp("home"), "bullseye-armv7l")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    with pushed(python_image()) as name:
        yield new_farm(tmp_path_factory.mktemp("home"), "slim", f'image = "{name}"')


def build(farm, spec, *options):
    (result,) = wheelfarm_json(farm, "build", spec, *options, timeout=3000)
    log = wheelfarm(farm, "log", Path(spec).name).stdout
    print(log)
    assert result["warnings"] == []
    assert int(re.search(r"\((\d+)%\) emulated", log)[1]) <= 15
    return result


@pytest.mark.parametrize(
    ("spec", "packages", "check"),
    [
        ("pyalsaaudio==0.11.0", ["libasound2"], "import alsaaudio; assert alsaaudio.asoundlib_version()"),
        (YAML, ["libyaml-0-2"], PARSES),
        # Its procedural macro uses sha2.
        (PACKAGES / "hashed", [], "import hashed; assert hashed.agrees()"),
    ],
    ids=["alsa", "cython", "rust"],
)
@pytest.mark.parametrize("target", ["bullseye", "image"])
def test_an_extension_is_built_with_native_tools_and_works(request, tmp_path, target, spec, packages, check):
    farm = request.getfixturevalue(target)
    assert build(farm, spec)["runtime_packages"] == packages
    wheelfarm(farm, "try", Path(spec).name, "--", "python", "-c", check, cwd=tmp_path)


def test_a_manylinux_wheel_satisfies_auditwheel_and_works_on_a_bare_root(tmp_path):
    farm = new_farm(tmp_path, "bullseye-armv7l", "manylinux = true")
    result = build(farm, YAML, "--out", tmp_path / "wheels")
    (wheel,) = result["wheels"]
    assert wheel.endswith("manylinux_2_31_armv7l.whl")
    assert result["runtime_packages"] == []

    mounts, upstream = [Mount(tmp_path / "wheels", "/mnt")], configured_index()
    with Cache(CACHE) as cache, closing(Downloads(upstream)) as downloads:
        pc = Roots(NATIVE, cache)
        tools = Environments(pc, upstream, downloads, LocalFarm()).prepare(BuildRequirements(REQUIREMENTS))
        show = ["auditwheel", "show", f"/mnt/{wheel}"]
        _, shown = capture(pc.runtime().with_layers(*tools.layers), show, mounts=mounts)
        print(shown)
        assert 'consistent with the following platform tag: "manylinux' in " ".join(shown.split())

        bare = Roots(BUILT_IN_TARGETS["bullseye-armv7l"], cache).runtime()
        assert "libyaml-0-2" not in bare.packages
        script = f'python -m zipfile -e /mnt/{wheel} /tmp/site; cd /tmp/site; python -c "{PARSES}"'
        ended, output = capture(bare, ["sh", "-ec", script], mounts=mounts)
    assert ended.exit_status == 0, output
