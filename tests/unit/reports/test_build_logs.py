"""Reading a build's log in pieces and by line."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelfarm_master.reports import build_logs
from wheelfarm_master.storage.logs import FolderLogs


@pytest.fixture(scope="module", autouse=True)
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build_logs, "PIECE_BYTES", 16)
        patch.setattr(build_logs, "_BLOCK_BYTES", 7)
        yield


@pytest.fixture(scope="module")
def new_log(tmp_path_factory):
    logs, numbers = FolderLogs(tmp_path_factory.mktemp("home")), itertools.count()

    def write(text):
        attempt = next(numbers)
        logs.write(attempt, 0, text.encode())
        return logs.log(attempt)

    return write


@given(text=st.text("aé€😀\n", max_size=80))
def test_pieces_never_split_a_character(new_log, text):
    assert "".join(piece.text for piece in build_logs.read_pieces(new_log(text), growing=False)) == text


@given(lines=st.lists(st.text("abé", max_size=20), min_size=1, max_size=12), data=st.data())
def test_any_line_is_found_by_its_number_and_by_its_words(new_log, lines, data):
    number = data.draw(st.integers(1, len(lines)))
    lines[number - 1] += "fatal: \t no frob"
    log = new_log("\n".join(lines) + "\nunfinished")
    assert build_logs.count_lines(log, growing=True) == len(lines)
    assert build_logs.count_lines(log, growing=False) == len(lines) + 1
    assert build_logs.error_line(log, ("absent", "fatal: no fr…")) == number
    window = build_logs.read_window(log, build_logs.offset_of_line(log, number), number, growing=True)
    assert [(line.number, line.text) for line in window.lines] == list(enumerate(lines, 1))[number - 1 :]
    assert log.read(window.end) == b"unfinished"


def test_a_huge_line_is_cut_short_and_keeps_its_one_number(new_log):
    first, second = build_logs.read_window(new_log("x" * 9000 + "\nnext\n"), 0, 1, growing=False).lines
    assert first.text == "x" * build_logs.MAX_LINE_BYTES + " …"
    assert (second.number, second.text) == (2, "next")


def test_the_error_is_the_builds_own_line_and_only_else_the_farms_quote_of_it(new_log):
    summary = "2026-01-02T03:04:05,678 wheelfarm: | fatal: no frob\n"
    assert build_logs.error_line(new_log(f"one\nfatal: no frob\n{summary}"), ("fatal: no frob",)) == 2
    assert build_logs.error_line(new_log(f"-Werror\ntwo\n{summary}"), ("fatal: no frob",)) == 3
