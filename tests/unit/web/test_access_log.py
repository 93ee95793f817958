"""Reading nginx's access log: its lines, and its rotation."""

import gzip
import itertools
import shutil
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelfarm_master.web.downloads import access_log
from wheelfarm_master.web.downloads.access_log import tally_lines

SHA256 = "ab" * 32
TIME = "[31/Dec/2025:23:30:00 -0100]"
FILE = f"/files/{SHA256}/pkg-1%2B2-py3-none-any.whl"


@pytest.mark.parametrize(
    "layout", ['2001:db8::1 - ada {} "GET {} HTTP/2.0" 200 5 "-" "pip"', '{} "GET {} HTTP/1.1" 200 5']
)
def test_downloads_and_lookups_are_counted_on_their_day_in_utc(layout):
    paths = (FILE, f"/pi{FILE}?x=1", "/trixie-armv7l/simple/My_Pkg/", "/simple/", f"{FILE}.metadata")
    tally = tally_lines(layout.format(TIME, path).encode() for path in paths)
    assert tally.downloads == {(date(2026, 1, 1), SHA256, "pkg-1+2-py3-none-any.whl"): 2}
    assert tally.lookups == {(date(2026, 1, 1), "my-pkg"): 1}


@pytest.mark.parametrize(
    "line",
    [
        f'{TIME} "HEAD {FILE} HTTP/1.1" 200 0',
        *(f'{TIME} "GET {FILE} HTTP/1.1" {status} 0' for status in (206, 304, 404)),
        f'[31/Feb/2025:23:30:00 +0000] "GET {FILE} HTTP/1.1" 200 5',
        f'{TIME} "GET / HTTP/1.1" 200 5 "{TIME} "GET {FILE} HTTP/1.1" 200 5"',
        "\0\xff" * 9,
    ],
)
def test_other_lines_count_for_nothing(line):
    assert not tally_lines([line.encode("latin-1")])


class Logs:
    """A log with nginx writing it, logrotate rotating it, and the farm reading it."""

    def __init__(self, folder):
        self.live = folder / "access.log"
        self.writer = self.live.open("ab", buffering=0)
        self.numbers = itertools.count(1)
        self.written, self.seen, self.marks = [], [], []

    def write(self):
        self.written.append(b"line %d" % next(self.numbers))
        self.writer.write(self.written[-1] + b"\n")

    def write_in_halves(self):
        self.writer.write(b"half ")
        self.read()
        self.write()
        self.written[-1] = b"half " + self.written[-1]

    def _rotated(self):
        return self.live.with_name(f"access.log.{next(self.numbers)}")

    def rename(self):
        self.live.rename(self._rotated())
        self.live.touch()
        self.read()
        self.write()
        self.writer.close()
        self.writer = self.live.open("ab", buffering=0)

    def copy_and_truncate(self):
        shutil.copy(self.live, self._rotated())
        self.read()
        self.writer.truncate(0)

    def rotate_unseen(self):
        self.write()
        shutil.copy(self.live, self._rotated())
        self.writer.truncate(0)

    def compress(self):
        for path in list(self.live.parent.glob("*[0-9]")):
            packed, data = path.with_name(f"{path.name}.gz"), gzip.compress(path.read_bytes())
            packed.write_bytes(data[:-9])
            self.read()
            packed.write_bytes(data)
            path.unlink()

    def read(self):
        lines, self.marks = access_log.read_new_lines(self.live, self.marks)
        self.seen += lines
        return lines


STEPS = [Logs.write, Logs.write_in_halves, Logs.rename, Logs.copy_and_truncate, Logs.rotate_unseen]


@settings(max_examples=150)
@given(steps=st.lists(st.sampled_from([*STEPS, Logs.compress, Logs.read]), min_size=4, max_size=16))
def test_every_line_is_read_once_whatever_logrotate_does(tmp_path_factory, steps):
    logs = Logs(tmp_path_factory.mktemp("logs"))
    (logs.live.parent / "access.log.other").write_text("another site's line\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(access_log, "BATCH_BYTES", 32)
        for step in steps:
            step(logs)
        while logs.read():
            pass
    logs.writer.close()
    assert sorted(logs.seen) == sorted(logs.written)
