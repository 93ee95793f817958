"""`frozen` against the standard library's frozen dataclass."""

import dataclasses
import pickle

import pytest

from wheelfarm_common.model.frozen import frozen


@pytest.fixture(params=[frozen, dataclasses.dataclass(frozen=True)], ids=["ours", "standard"])
def kind(request):
    @request.param
    class Base:
        name: str

    @request.param
    class Pin(Base):
        password: str = dataclasses.field(default="", repr=False)
        notes: list[str] = dataclasses.field(default_factory=list, compare=False)

        def __post_init__(self):
            if not self.name:
                raise ValueError("no name")

    return Pin


def test_records_compare_and_hash_by_their_compared_fields(kind):
    assert len({kind("a"), kind("a", notes=["new"]), kind("a", "secret"), kind("b")}) == 3
    assert kind("a") != kind.__base__("a")


def test_a_hidden_field_is_not_shown(kind):
    assert repr(kind("a", "secret")).endswith("Pin(name='a', notes=[])")


def test_a_record_cannot_change(kind):
    pin = kind("a")
    with pytest.raises(dataclasses.FrozenInstanceError):
        pin.name = "b"
    with pytest.raises(dataclasses.FrozenInstanceError):
        del pin.name
    assert (pin.name, dataclasses.replace(pin, name="b").name) == ("a", "b")


def test_the_first_record_and_later_ones_are_made_alike(kind):
    for _ in range(2):
        with pytest.raises(ValueError, match="no name"):
            kind("")
        with pytest.raises(TypeError, match="missing 1 required positional argument: 'name'"):
            kind()
    assert kind("a").notes is not kind("a").notes


@frozen
class Sent:
    number: int


def test_a_record_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(Sent(1))) == Sent(1)
