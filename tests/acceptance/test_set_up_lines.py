"""The printed lines give the farm's wheel, though Raspberry Pi OS's extra index has one of that name."""

import dataclasses
import re
from pathlib import Path

import pytest

from tests.support.clients import clients  # noqa: F401
from tests.support.pi_shell import HOST, PiShell, printed_lines
from tests.support.site import publish, serving
from tests.support.upstream import MockUpstream
from tests.support.wheels import make_wheel

ROOT = Path(__file__).parents[2]
TARGET = "bookworm-x86_64"
ACTIVATE = "source ~/env/bin/activate"
# Each script starts without the package, and ends by saying whose wheel it got.
REMOVE = "rm -rf ~/env/lib/*/site-packages/spidev*"
SHOW = "python -c 'import spidev; print(spidev.maker)'"


@pytest.fixture
def pi(clients, upstream, farm, tmp_path):  # noqa: F811
    upstream.add("spidev-1.0.tar.gz", b"This can't be built.")
    publish(farm, "spidev", files={"spidev.py": "maker = 'farm'"})
    with MockUpstream() as other:
        other.add(make_wheel(tmp_path, "spidev", files={"spidev.py": "maker = 'other'"}))
        yield PiShell(tmp_path / "pi", clients, other.url)


def maker(pi, lines):
    return pi.run(f"{ACTIVATE}\n{REMOVE}\n{lines}\n{SHOW}").splitlines()[-1]


def pages(site):
    """The farm's address as a device spells it, its home page and a project's page."""
    host = f"{HOST}:{site.url.rpartition(':')[2].rstrip('/')}"
    return host, site.get("/", host=host).text, site.get("/project/spidev/", host=host).text


@pytest.mark.slow
def test_pip_takes_the_farms_wheel(pi, farm, clients):  # noqa: F811
    newest_pip = f'pip() {{ {clients}/pip --python ~/env/bin/python "$@"; }}\n'
    with serving(farm) as site:
        host, home, project = pages(site)
        make_environment, settings = printed_lines(home, TARGET, "pip").split("\n", 1)
        pi.run(make_environment)
        index_alone = f"pip install spidev --index-url http://{host}/simple/ --trusted-host {HOST}"
        assert maker(pi, index_alone) == "other"
        one_off = printed_lines(project, TARGET, "pip")
        assert maker(pi, one_off) == maker(pi, newest_pip + one_off) == "farm"

        pi.run(f"{ACTIVATE}\n{settings}")
        assert maker(pi, "pip install spidev") == maker(pi, f"{newest_pip}pip install spidev") == "farm"

    beside_upstream = dataclasses.replace(farm.settings, merge_upstream=False)
    with serving(dataclasses.replace(farm, settings=beside_upstream)) as site:
        (pi.home / ".config/pip/pip.conf").write_text(f"[global]\nindex-url = {farm.settings.upstream}\n")
        _, home, project = pages(site)
        assert maker(pi, printed_lines(project, TARGET, "pip")) == "farm"
        settings = printed_lines(home, TARGET, "pip").split("\n", 1)[1]
        assert maker(pi, f"{settings}\npip install spidev") == "farm"


def test_uvs_setting_lasts_is_replaced_by_the_next_and_spares_other_settings(pi, farm):
    settings = pi.home / ".config/uv/uv.toml"
    settings.parent.mkdir(parents=True)
    settings.write_text("compile-bytecode = false")
    pi.run("python3 -m venv --without-pip ~/env")
    with serving(farm) as site:
        _, home, project = pages(site)
        assert maker(pi, printed_lines(project, TARGET, "uv")) == "farm"
        for target in ("trixie-aarch64", TARGET):
            pi.run(printed_lines(home, target, "uv").split("\n", 1)[1])
        assert maker(pi, "uv pip install spidev") == "farm"
    assert "trixie" not in settings.read_text()
    assert settings.read_text().startswith("compile-bytecode = false\n")


def test_the_manual_and_the_demo_never_leave_the_extra_index_in_force():
    files = [ROOT / "README.md", ROOT / "scripts/demo", *(ROOT / "docs").rglob("*.md")]
    text = "\n".join(file.read_text() for file in files).replace("\\\n", "")
    commands = re.findall(r".*(?<!uv )pip install.* (?:--index-url|-i) https?://(?!127).*", text)
    assert len(commands) > 3
    assert [command for command in commands if "PIP_EXTRA_INDEX_URL=' ' " not in command] == []
