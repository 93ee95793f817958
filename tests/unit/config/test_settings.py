"""Settings, custom targets and operators' recipes."""

import base64

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.config.recipe_files import operator_recipe
from wheelfarm_master.config.settings import public_index


@pytest.fixture
def load(tmp_path):
    def load(toml="", flags=None, encoding="utf-8", **variables):
        (tmp_path / "wheelfarm.toml").write_text(toml, encoding)
        named = {f"WHEELFARM_{name}": value for name, value in variables.items()}
        return load_settings({"WHEELFARM_HOME": str(tmp_path)} | named, **flags or {})

    return load


def test_a_flag_beats_the_environment_which_beats_the_file(load):
    toml = 'http = "file:1"'
    assert load(toml).http == Address("file", 1)
    assert load(toml, HTTP="variable:2").http == Address("variable", 2)
    assert load(toml, {"http": Address("flag", 3)}, HTTP="variable:2").http == Address("flag", 3)


def test_listeners_default_to_loopback(load):
    assert {load().http.host, load().listen.host} == {"127.0.0.1"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_may_have_a_byte_order_mark_and_crlf(load, encoding):
    assert load("# né\r\nlease = 5\r\n", encoding=encoding).lease == 5


@pytest.mark.parametrize(
    ("toml", "variables", "message"),
    [
        ("pol_interval = 5", {}, "Did you mean poll_interval"),
        ("", {"LEESE": "5"}, "Did you mean WHEELFARM_LEASE"),
        ("", {"LEASE": "soon"}, "WHEELFARM_LEASE is 'soon'. Set it to a number"),
        ("", {"LEASE": "nan"}, "number of seconds"),
        ("build_timeout = -1", {}, "whole number above 0"),
        ("lease = true", {}, "number of seconds"),
        ("lease = ", {}, "not valid TOML"),
        ("", {"UPSTREAM": "ftp://me:secret@index.example"}, "is 'ftp://index.example'"),
        ("", {"DATABASE_URL": "sqlite:///x"}, "PostgreSQL URL"),
        ('default_target = "bookworm-armv7"', {}, "default_target in .* Did you mean bookworm-armv7l"),
        ("", {"DEFAULT_TARGET": "pi"}, "WHEELFARM_DEFAULT_TARGET is 'pi'"),
        ('[targets.bookworm-armv7l]\nmirror = "mirror.example/debian"', {}, "URL alone"),
        ('[targets.bookworm-armv7l]\nmirror = "http://mirror.example/ bookworm main"', {}, "URL alone"),
        ('[targets.x]\nsuite = "bookworm"\narchitecture = "mips"', {}, "architecture must be one of"),
        ('[targets.x]\nsuite = "sid"\narchitecture = "armv7l"', {}, "glibc is missing"),
        ('[targets.simple]\nsuite = "bookworm"', {}, "routes"),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(load, toml, variables, message):
    with pytest.raises(UsageError, match=message):
        load(toml, **variables)


def test_the_default_upstream_is_the_index_that_pip_is_configured_with(load, tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text("[global]\nindex_url = https://index.example/simple\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.delenv("PIP_INDEX_URL", raising=False)
    assert load().upstream == "https://index.example/simple/"
    assert load(UPSTREAM="http://other.example/s/").upstream == "http://other.example/s/"


@pytest.mark.parametrize("keyring", ["archive.gpg", "~/archive.gpg"])
def test_a_custom_target_carries_its_keyring_and_takes_its_python_from_the_suite(
    load, tmp_path, monkeypatch, keyring
):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "archive.gpg").write_bytes(b"\x99key")
    toml = f'[targets.pi-os]\nsuite = "bookworm"\narchitecture = "armv6l"\nkeyring = "{keyring}"\n'
    with pytest.raises(UsageError, match="packages need ARMv7"):
        load(toml)
    target = load(toml + 'mirror = "http://mirror.example/raspbian"').target("pi-os")
    assert (target.abi, target.platforms) == ("cp311", ("linux_armv6l",))
    assert base64.b64decode(target.keyring) == b"\x99key"


RECIPE = """
debian_packages = ["libffi-dev"]
timeout = 10
[[when]]
versions = "<2"
constraints = ["Cython<3"]
timeout = 20
[[when]]
targets = ["trixie-armv7l"]
environment = { CFLAGS = "-O1" }
"""


@pytest.fixture
def recipe_of(load, tmp_path):
    def recipe_of(text, version="1.0", target="bookworm-armv7l"):
        (tmp_path / "recipes").mkdir(exist_ok=True)
        (tmp_path / "recipes" / "My_Project.toml").write_text(text)
        return operator_recipe(load(), "my-project", version, target).recipe

    return recipe_of


def test_a_recipe_is_the_sum_of_the_sections_that_apply(recipe_of):
    assert recipe_of(RECIPE, "1.5rc1") == Recipe(("libffi-dev",), constraints=("Cython<3",), timeout=20)
    assert recipe_of(RECIPE, "2.0", "trixie-armv7l") == Recipe(
        ("libffi-dev",), environment={"CFLAGS": "-O1"}, timeout=10
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("debian_package = []", "Did you mean debian_packages"),
        ('debian_packages = "libffi-dev"', "debian_packages: expected a list"),
        ('debian_packages = ["-oDir=/"]', "not the name of a Debian package"),
        ('build_requirements = ["x @ https://index.example/x.whl"]', "names a URL"),
        ('[[when]]\nversions = "two"', "Invalid specifier"),
        ('[[when]]\ntargets = ["trixie"]', "Unknown target"),
        ("[when]\ntimeout = 1", r"\[\[when\]\]"),
    ],
)
def test_a_wrong_recipe_is_named_with_its_file(recipe_of, text, message):
    with pytest.raises(UsageError, match=message) as raised:
        recipe_of(text)
    assert "My_Project.toml" in str(raised.value)


def test_the_public_index_is_the_one_that_pypi_simple_names():
    assert public_index() == PYPI_SIMPLE_ENDPOINT
