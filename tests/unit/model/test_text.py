"""Strangers' text stays text."""

import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.text import one_line, printable, without_credentials


def test_colours_titles_and_cursor_moves_are_removed_whole():
    assert printable("\x1b[1;31mred\x1b[0m \x1b]0;title\x07and\r\x9b2J\u202e\tplain\n") == "red and\tplain\n"


@given(st.text(st.sampled_from("\x1b[]0;m\x07\x9b\x9d\\a\r\b\0") | st.characters()))
def test_no_control_character_but_tab_and_newline_survives(text):
    assert all(each in "\t\n" or unicodedata.category(each) not in ("Cc", "Cs") for each in printable(text))


def test_a_cause_and_its_remedy_read_as_two_sentences():
    causes = ("It failed", "It failed.", "Is it on?")
    assert [str(FarmError(cause, "Look.")) for cause in causes] == [
        *["It failed. Look."] * 2,
        "Is it on? Look.",
    ]


def test_one_line_is_bounded():
    assert one_line("a\nb " + "c" * 100, 10) == "a b ccccc…"


def test_credentials_are_cut_from_every_url():
    text = "https://me:p@ss@index.example/a@b and postgresql://u:p@host/db"
    assert without_credentials(text) == "https://index.example/a@b and postgresql://host/db"


@pytest.mark.parametrize(
    "password", ["se/cret", "/secret", "s@e/c#r?t", "123/secret", "a:b/c==", "two words"]
)
@pytest.mark.parametrize("rest", ["code.example/all.git@release/1", "192.0.2.1/a.zip", "nas:8080/a.zip"])
def test_a_password_with_a_slash_is_cut_whole(password, rest):
    assert without_credentials(f"see https://me:{password}@{rest} now") == f"see https://{rest} now"


def test_a_token_with_a_slash_is_cut_whole():
    assert (
        without_credentials("https://dG9r/ZW4+Cg==@index.example/simple/") == "https://index.example/simple/"
    )


def test_a_password_with_a_slash_is_cut_before_a_host_without_a_domain():
    assert without_credentials("https://me:se/cret@nas/a.zip") == "https://nas/a.zip"


@pytest.mark.parametrize(
    "url",
    [
        "https://nas:8443/all.git@v1.0",
        "https://nas/all.git@release.next/a",
        "https://nas/all@v1.0",
        "https://[::1]:80/a@release/1.x",
        "file:///home/me@corp.example/a",
        "http://nas:80, says me@nas",
    ],
)
def test_a_port_and_a_ref_are_no_login(url):
    assert without_credentials(url) == url


def test_a_password_is_cut_from_a_url_that_was_taken_for_a_path():
    assert without_credentials(str(Path("https://me:se/cret@nas/a.txt"))) == "https:/nas/a.txt"
