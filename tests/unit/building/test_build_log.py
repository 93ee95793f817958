from contextlib import closing

from hypothesis import given, strategies

from wheelfarm_slave.building.build_log import MAX_LINE_BYTES, BuildLog


def texts(path):
    return [line.partition(b" ")[2] for line in path.read_bytes().split(b"\n")[:-1]]


@given(strategies.lists(strategies.sampled_from([b"a", b"\n", b"b\nc", b"\xff\n\n", b""]), max_size=20))
def test_output_is_kept_whole_however_it_is_cut(tmp_path, pieces):
    path = tmp_path / "log"
    path.unlink(missing_ok=True)
    with closing(BuildLog(path, 2**20)) as log:
        for piece in pieces:
            log.write(piece)
    assert texts(path) == b"".join(pieces).splitlines()


def test_a_line_without_end_is_not_held_back_for_ever(tmp_path):
    with closing(BuildLog(tmp_path / "log", 2**20)) as log:
        log.write(b"x" * MAX_LINE_BYTES)
        assert log.position > MAX_LINE_BYTES


def test_each_of_several_floods_keeps_its_tail_within_the_limit(tmp_path):
    with closing(BuildLog(tmp_path / "log", 100_000)) as log:
        for flood in range(6):
            log.write(b"".join(b"flood %d line %d\n" % (flood, number) for number in range(20_000)))
            log.note(f"end of {flood}")
    lines = texts(tmp_path / "log")
    assert (tmp_path / "log").stat().st_size <= 100_000
    assert lines[0] == b"flood 0 line 0"
    for flood in range(6):
        assert lines[lines.index(b"wheelfarm: end of %d" % flood) - 1] == b"flood %d line 19999" % flood


def test_a_note_has_no_credentials_and_no_control_sequences(tmp_path):
    with closing(BuildLog(tmp_path / "log", 2**20)) as log:
        log.note("from https://user:hunter2@index.example/\n\x1b[31mred")
    assert texts(tmp_path / "log") == [b"wheelfarm: from https://index.example/", b"wheelfarm: red"]
