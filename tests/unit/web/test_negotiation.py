import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.site import HTML, JSON
from wheelfarm_master.web.negotiation import MEDIA_TYPES, accepts_gzip, already_has, choose_media_type


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("", "text/html"),
        ("*/*", "text/html"),
        ("text/html,application/xhtml+xml,*/*;q=0.8", "text/html"),
        (f"{JSON}, {HTML}; q=0.1, text/html; q=0.01", JSON),
        (f"{JSON};q=0.2, {HTML};q=0.9", HTML),
        (f"text/html, {JSON}", JSON),
        (f"{JSON.upper()}, */*", JSON),
        ("application/vnd.pypi.simple.latest+json", JSON),
        ("text/html;q=0, */*", HTML),
        (f"{JSON};q=nonsense, text/*", "text/html"),
        (f"{JSON};q=0", None),
        ("application/vnd.pypi.simple.v2+json", None),
    ],
)
def test_the_clients_preference_decides_the_media_type(accept, chosen):
    assert choose_media_type(accept) == chosen


@given(st.lists(st.sampled_from([JSON, "*/*", ",", ";", "q=", "nan", "inf", "-1", "0", " "])).map("".join))
def test_any_header_gets_an_offer_or_none(accept):
    assert choose_media_type(accept) in (*MEDIA_TYPES, None)


@pytest.mark.parametrize(
    ("header", "accepted"),
    [("gzip, br", True), ("*", True), ("", False), ("identity", False), ("gzip;q=0, *", False)],
)
def test_gzip_is_used_only_where_it_is_accepted(header, accepted):
    assert accepts_gzip(header) is accepted


def test_an_etag_matches_in_a_list_and_when_weakened():
    assert already_has('"a", W/"b"', '"b"')
    assert not already_has('"a", "bb"', '"b"')
