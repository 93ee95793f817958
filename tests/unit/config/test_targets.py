"""Targets with several archives, and those of Raspberry Pi OS."""

import base64
import hashlib

import pytest

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.targets import Archive, Tarball
from wheelfarm_master.config.loading import load_settings

MIRROR, OWN = "http://base.example/raspbian", "http://pi.example/debian"
ARMOURED = (
    "-----BEGIN PGP PUBLIC KEY BLOCK-----\nComment: a key\n\nmWlu\nbGluZQ==\n=AAAA\n"
    "-----END PGP PUBLIC KEY BLOCK-----\n"
)
ONE_LINE = {
    "etc/apt/sources.list": f"deb [ arch=armhf ] {MIRROR} bookworm main rpi\n#deb {OWN} bookworm ui\n",
    "etc/apt/sources.list.d/raspi.list": f"deb {OWN} bookworm main # the Pi's own\n",
    "etc/apt/sources.list.d/raspi.list.save": "deb http://old.example/ bookworm main\n",
    "etc/apt/sources.list.d/editor.list": "deb [signed-by=/missing.gpg] http://editor.example/ stable main\n",
    "etc/apt/trusted.gpg": "\x99base",
    "etc/apt/trusted.gpg.d/pi.asc": ARMOURED,
}
STANZAS = {
    "etc/apt/sources.list.d/raspbian.sources": (
        f"Types: deb\nURIs: {MIRROR}\n# Suites: old\nSuites: bookworm\nComponents: main\n rpi\n"
        "Signed-By: /usr/share/keyrings/base.gpg\n\n\n"
        "Enabled: no\nTypes: deb\nURIs: http://off.example/\nSuites: bookworm\nComponents: main\n"
    ),
    "etc/apt/sources.list.d/raspi.sources": f"types: deb deb-src\nURIs: {OWN}\n"
    + "Suites: bookworm\nComponents: main\nSigned-By:\n"
    + "".join(f" {line or '.'}\n" for line in ARMOURED.splitlines()),
    "usr/share/keyrings/base.gpg": "\x99base",
}


@pytest.fixture
def load(tmp_path):
    def load(toml="", files=None, newline="\n"):
        for name, text in (files or {}).items():
            (tmp_path / "pi" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "pi" / name).write_text(text, "latin-1", newline=newline)
        (tmp_path / "wheelfarm.toml").write_text(toml)
        return load_settings({"WHEELFARM_HOME": str(tmp_path)})

    return load


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("files", [ONE_LINE, STANZAS], ids=["one-line", "deb822"])
def test_a_ready_target_takes_its_archives_and_keys_from_a_devices_apt_settings(load, files, newline):
    settings = load('[targets.raspios-bookworm-armv6l]\napt_from = "pi"', files, newline)
    target = settings.target("raspios-bookworm-armv6l")
    assert (target.mirror, target.components) == (MIRROR, ("main", "rpi"))
    assert target.archives == (Archive(OWN, "bookworm"),)
    assert base64.b64decode(target.keyring) == b"\x99base\x99inline"
    assert settings.tags_first_builds(target) and not settings.tags_first_builds(settings.target())


def test_an_archive_beside_debians_takes_the_targets_suite(load):
    toml = f'[[targets.trixie-aarch64.archives]]\nmirror = "{OWN}"\nkeyring = "pi/key.asc"'
    target = load(toml, {"key.asc": ARMOURED}).target("trixie-aarch64")
    assert (target.mirror, target.archives) == (None, (Archive(OWN, "trixie"),))
    assert base64.b64decode(target.keyring) == b"\x99inline"


def test_an_operators_own_target_keeps_its_meaning_under_a_ready_ones_name(load):
    settings = load('[targets.raspios-trixie-aarch64]\nsuite = "trixie"\narchitecture = "aarch64"')
    assert not settings.tags_first_builds(settings.target("raspios-trixie-aarch64"))


OTHER = '[targets.other]\nsuite = "bookworm"\narchitecture = "armv7l"\n'


def test_a_python_archive_gives_the_target_its_version_and_tags(load):
    name = "cpython-3.12.8+20250115-armv7-unknown-linux-gnueabihf-install_only.tar.gz"
    target = load(f'{OTHER}python_archive = "pi/{name}"', {name: "tarball"}).target("other")
    assert (target.python, target.abi, target.distribution.python) == ("3.12.8", "cp312", "3.11.2")
    assert target.python_archive.sha256 == hashlib.sha256(b"tarball").hexdigest()

    url = f"{OWN}/{name.replace('+', '%2B')}"
    target = load(f'{OTHER}python_archive = "{url}#sha256={"A" * 64}"').target("other")
    assert (target.python, target.python_archive) == ("3.12.8", Tarball(url, "a" * 64))


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[targets.raspios-trixie-aarch64]", "has no archives.*apt_from"),
        (
            '[targets.raspios-trixie-armv6l]\napt_from = "pi"',
            "are for bookworm, stable, and .* is for trixie",
        ),
        ('[targets.raspios-trixie-armv6l]\napt_from = "nowhere"', "has no sources under etc/apt"),
        ("[targets.raspios-trixie-armv6l]\napt_from = 1", "apt_from must be a path"),
        (f'[targets.bookworm-armv7l]\napt_from = "pi"\nmirror = "{OWN}"', "takes the place of mirror"),
        (f'[targets.bookworm-armv7l]\narchives = ["{OWN}"]', "list of tables"),
        (f'[targets.bookworm-armv7l]\narchives = [{{mirror = "deb {OWN} x"}}]', "URL alone"),
        (f'[targets.bookworm-armv7l]\narchives = [{{miror = "{OWN}"}}]', "Did you mean mirror"),
        ('[targets.bookworm-armv7l]\npython = "3.12.7"', "bookworm has only Python 3.11.*python_archive"),
        (f"{OTHER}python_archive = 1", "must be a path or a URL"),
        (f'{OTHER}python_archive = "none.tar.gz"', "Can't read the python_archive"),
        (f'{OTHER}python_archive = "{OWN}/cpython-3.12.8+1-full.tar.zst"', "is a .zst file.*install_only"),
        (f'{OTHER}python_archive = "{OWN}/python.tar.gz"', 'add one like python = "3.12.8"'),
        (f'{OTHER}python_archive = "{OWN}/cpython-3.8.2+1.tar.gz"', "Python 3.9 or later"),
        (f'{OTHER}python_archive = "{OWN}/cpython-3.12.8+1.tar.gz#md5=0"', "only with #sha256="),
    ],
)
def test_a_wrong_target_is_refused_at_once(load, toml, message):
    with pytest.raises(UsageError, match=message):
        load(toml, ONE_LINE)


@pytest.mark.parametrize("name", ["bookworm-armv6l", "armv6l", "raspios-bookworm-armv6l"])
def test_nobody_who_asks_for_armv6_is_sent_to_armv7(load, name):
    with pytest.raises(UsageError, match=r"raspios-bookworm-armv6l.*raspberry-pi-os\.md") as raised:
        load().target(name)
    assert "armv7l" not in str(raised.value)
