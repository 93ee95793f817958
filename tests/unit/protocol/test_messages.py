"""The wire protocol's parser: what is encoded comes back, and nothing else gets past it."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelfarm_common.model.builds import BuildOrder, BuildReport, Diagnosis, GivenWheel, Sdist, WheelFile
from wheelfarm_common.model.errors import ProtocolError
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_common.protocol import messages
from wheelfarm_common.protocol.tasks import BuildTask, ExamineTask, MetadataTask

HASH = "ab" * 32
WHEEL = WheelFile("a-1-py3-none-any.whl", HASH, 10, ("libasound2",))
RECIPE = Recipe(("libffi-dev",), ("cython",), ("setuptools<58",), {"CFLAGS": "-O2"}, True, 5, 6)
ORDER = BuildOrder("a", "1", BUILT_IN_TARGETS["trixie-armv7l"], Sdist("a.zip", "u"), "u", 5, RECIPE)
FROM_SLAVE = [
    messages.Hello("x", ("armv7l",), 2, 900, attempts=(1, 2)),
    messages.Heartbeat(messages.Vitals(0.5, 1, 2, 48.5, "full")),
    messages.Progress(1, "building"),
    messages.LogChunk(1, 0, b"\0\xff"),
    messages.Offer(1, HASH, 10),
    messages.WheelChunk(1, HASH, 5, b""),
    messages.Finish(1, BuildReport(State.BUILT, (WHEEL,), learned=RECIPE, timings={"pip": 1.5}), 9),
    messages.Finish(1, BuildReport(State.FAILED, diagnosis=Diagnosis(Reason.TIMEOUT, "é")), 9),
    messages.HandBack(1, "stopping"),
    messages.FindWheels(1, "t", "p"),
    messages.FindPacks(1, "t"),
    messages.FetchWheel(1, HASH, 0),
    messages.Goodbye(),
]
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


def test_every_slave_message_comes_back_as_it_was_sent():
    assert {type(message) for message in FROM_SLAVE} == set(messages.SLAVE_MESSAGES.values())
    assert [messages.parse_slave_message(messages.encode(each)) for each in FROM_SLAVE] == FROM_SLAVE


@pytest.mark.parametrize("task", [BuildTask(ORDER), ExamineTask(ORDER, GivenWheel("w")), MetadataTask(ORDER)])
def test_a_task_comes_back_as_it_was_sent(task):
    assign = messages.Assign(7, task, 512)
    assert messages.parse_master_message(messages.encode(assign)) == assign


@pytest.mark.parametrize("task", [{"kind": "dance"}, {}, "build"])
def test_a_task_of_no_known_kind_is_refused(task):
    with pytest.raises(ProtocolError, match="task: expected a"):
        messages.parse_master_message([json.dumps({"type": "upcoming", "task": task}).encode()])


def test_the_wire_format_is_stable():
    assert messages.encode(messages.LogChunk(1, 2, b"x")) == [
        b'{"type":"log-chunk","attempt":1,"offset":2}',
        b"x",
    ]


def test_keys_of_a_newer_peer_are_ignored():
    assert messages.parse_slave_message([b'{"type":"goodbye","until":"soon"}']) == messages.Goodbye()


@pytest.mark.parametrize(("protocol", "side"), [(1, "slave"), (3, "master")])
def test_a_version_mismatch_names_the_side_to_upgrade(protocol, side):
    with pytest.raises(messages.VersionMismatchError, match=f"Upgrade wheelfarm on the {side}"):
        messages.parse_slave_message([json.dumps({"type": "hello", "protocol": protocol}).encode()])


@pytest.mark.parametrize(
    "frames",
    [
        [],
        [b"[" * 100_000],
        [b'{"type":"pulse"}'],
        [b'{"type":"goodbye"}', b"extra"],
        [b'{"type":"log-chunk","attempt":1,"offset":0}'],
        [b'{"type":"log-chunk","attempt":true,"offset":0}', b""],
        [b'{"type":"log-chunk","attempt":1,"offset":-1}', b""],
        [b'{"type":"log-chunk","attempt":1,"offset":0}', b"x" * (messages.MAX_FRAME_BYTES + 1)],
        [b'{"type":"offer","attempt":1,"sha256":"../../key","size":1}'],
        [b'{"type":"progress","attempt":1,"stage":"\\u0000"}'],
        [b'{"type":"progress","attempt":1,"stage":"\\ud800"}'],
        [b'{"type":"heartbeat","vitals":{"load":NaN}}'],
        [b'{"type":"finish","attempt":1,"log_size":0,"report":{"state":"built"}}'],
    ],
    ids=lambda frames: repr(frames)[:60],
)
def test_a_malformed_message_is_refused(frames):
    with pytest.raises(ProtocolError):
        messages.parse_slave_message(frames)


def places(value):
    """Every (container, key) in a JSON value."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


@settings(max_examples=500)
@given(st.sampled_from(FROM_SLAVE), json_values, st.data())
def test_a_message_with_any_one_value_replaced_is_refused_or_stays_well_formed(message, junk, data):
    text, *rest = messages.encode(message)
    header = json.loads(text)
    found = list(places(header))
    container, key = found[data.draw(st.integers(0, len(found) - 1))]
    container[key] = junk
    with contextlib.suppress(ProtocolError):
        parsed = messages.parse_slave_message([json.dumps(header).encode(), *rest])
        assert messages.parse_slave_message(messages.encode(parsed)) == parsed


@given(st.lists(st.binary(max_size=40), max_size=3))
def test_random_bytes_are_refused(frames):
    with pytest.raises(ProtocolError):
        messages.parse_slave_message(frames)
