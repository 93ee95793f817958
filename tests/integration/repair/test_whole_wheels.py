"""Builds that would pass with a part left out, and what tells the slave to do better."""

import os
import zipfile
from contextlib import closing

import pytest

from tests.support.upstream import MockUpstream, Reply
from tests.support.wheels import make_wheel
from wheelfarm_common.model.builds import Sdist
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.errors import DownloadError

PC_TAG = "cp311-cp311-manylinux2014_x86_64"
EXTENSION = "broken.cpython-311-x86_64-linux-gnu.so"


def pc_wheel(builder, folder, version, *members):
    path = make_wheel(folder, "broken", version, tag=PC_TAG, files=dict.fromkeys(members, "no code"))
    builder.upstream.add(path)
    return Sdist(path.name, f"{builder.upstream.origin}/files/{path.name}")


def assert_whole(report, repairs):
    assert (report.wheels[0].runtime_packages, report.warnings) == (("libyaml-0-2",), ())
    assert len(report.repairs) == repairs


def test_a_project_gets_the_libraries_that_debian_builds_it_with(builder):
    assert_whole(builder("optional-library", name="pyyaml"), repairs=0)


def test_a_project_gets_the_libraries_that_it_declares(builder):
    table = '[external]\noptional-host-requires = { parsing = ["dep:generic/libyaml"] }'
    assert_whole(builder("optional-library", extra_files={"pyproject.toml": table}), repairs=0)


def test_a_gap_to_the_pc_wheel_is_repaired_and_what_remains_is_named(builder, tmp_path):
    members = (EXTENSION, "broken.libs/libyaml-0-0123abcd.so.2", "_turbo.abi3.so")
    report = builder("optional-library", pc_wheel=pc_wheel(builder, tmp_path, "0.1", *members))
    assert report.wheels[0].runtime_packages == ("libyaml-0-2",)
    (warning,) = report.warnings
    assert "has the compiled _turbo, and this one does not" in warning


def test_a_library_that_the_wheel_opens_by_name_is_no_gap(builder, tmp_path):
    bundling = pc_wheel(builder, tmp_path, "0.2", "broken.libs/libyaml-0-0123abcd.so.2")
    report = builder("opens-library", pc_wheel=bundling)
    assert (report.wheels[0].runtime_packages, report.warnings) == (("liblzo2-2", "libyaml-0-2"), ())
    assert report.repairs == ()


def test_a_pc_wheel_that_cannot_be_had_is_a_warning(builder):
    report = builder("optional-library", pc_wheel=Sdist("a.whl", f"{builder.upstream.origin}/files/a.whl"))
    assert report.wheels and report.warning_codes == ("not-checked",)


@pytest.mark.emulated
def test_a_script_that_chooses_dependencies_by_the_board_sees_a_pi(builder):
    (wheel,) = builder("board-dependencies", BUILT_IN_TARGETS["bookworm-armv7l"]).wheels
    with zipfile.ZipFile(builder.slot.output / wheel.filename) as archive:
        assert b"Requires-Dist: six" in archive.read("broken-1.0.dist-info/METADATA")


class RangedUpstream(MockUpstream):
    sent = 0

    def answer(self, request):
        whole = super().answer(request).body
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        self.sent += last - first + 1
        return Reply(206, whole[first : last + 1], (("Content-Range", f"bytes {first}-{last}/{len(whole)}"),))


@pytest.mark.parametrize("count", [1, 3000])
def test_a_wheels_list_is_read_from_its_end(tmp_path, count):
    files = {"a/data": os.urandom(2**20), **{f"a/{'long' * 25}{number}.py": "" for number in range(count)}}
    with RangedUpstream() as upstream, closing(Downloads(upstream.url)) as downloads:
        upstream.add(path := make_wheel(tmp_path, files=files))
        assert set(downloads.zip_names(f"{upstream.origin}/files/{path.name}", tmp_path)) > set(files)
        assert count > 1 or upstream.sent < 2**19


def test_a_file_that_is_no_zip_has_no_list(tmp_path):
    with MockUpstream() as upstream, closing(Downloads(upstream.url)) as downloads:
        upstream.fail("garbage")
        with pytest.raises(DownloadError, match="not a zip"):
            downloads.zip_names(f"{upstream.origin}/files/a.whl", tmp_path)
