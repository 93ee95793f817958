"""The web process's limits on memory and on what clients can make it do."""

import asyncio
from pathlib import Path

import pytest

from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.export import Mount
from wheelfarm_master.web.on_request import HourlyLimit, is_allowed
from wheelfarm_master.web.page_cache import PageCache, Variant


def variant(project):
    return Variant(Mount("simple", BUILT_IN_TARGETS["bookworm-armv7l"]), project, "text/html", False)


def test_a_page_is_rendered_once_for_each_revision():
    renders = []

    async def ask():
        cache = PageCache()
        for revision in ("1", "1", "2"):
            await asyncio.gather(
                *(cache.get(variant("a"), revision, lambda: renders.append(1)) for _ in range(9))
            )

    asyncio.run(ask())
    assert len(renders) == 2


def test_a_full_cache_drops_the_least_recently_used_page():
    cache = PageCache(capacity=250_000)

    async def ask():
        for project in "abac":
            await cache.get(variant(project), "1", lambda: bytes(100_000))

    asyncio.run(ask())
    assert [project for project in "abc" if cache.latest(variant(project))] == ["a", "c"]


@pytest.mark.parametrize(
    ("allow", "deny", "allowed"),
    [
        ((), (), True),
        (("RPi.*",), (), True),
        (("adafruit-*",), (), False),
        ((), ("rpi_gpio",), False),
        (("rpi-*",), ("*-gpio",), False),
    ],
)
def test_the_lists_take_patterns_in_any_spelling_and_deny_wins(allow, deny, allowed):
    assert is_allowed("rpi-gpio", Settings(Path(), request_allow=allow, request_deny=deny)) is allowed


def test_the_allowance_counts_each_request_once_and_returns_after_an_hour():
    limit = HourlyLimit(per_hour=2)
    asked = [("a", 0), ("a", 1), ("b", 2), ("c", 3), ("c", 3600), ("d", 3601)]
    taken = [limit.take((name, "target"), now) for name, now in asked]
    assert taken == [True, True, True, False, True, False]
