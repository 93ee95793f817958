import pytest

from wheelfarm_master.upstream import client


@pytest.fixture(autouse=True)
def short_back_off(monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE", 0.002)
