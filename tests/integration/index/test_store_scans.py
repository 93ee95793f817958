"""The master's scan reads a new wheel once, and again only when it has been written to."""

from tests.support.wheels import make_wheel
from wheelfarm_master.index.stored_wheels import published_blobs, scan_store
from wheelfarm_master.operations.importing import Importer


def test_a_scan_notes_each_good_look_and_finds_a_later_change(farm, tmp_path):
    for name in ("a", "b"):
        wheel = make_wheel(tmp_path, name)
        Importer(farm).publish(wheel, wheel.name, farm.settings.target())
    scan_store(farm.database, farm.files)
    looks = list(published_blobs(farm.database, farm.files))
    assert [expected.checked_mtime for expected, _ in looks] == [blob.added_at for _, blob in looks]

    stored = farm.files.local_file(looks[0][0].sha256)
    stored.chmod(0o644)
    stored.write_bytes(bytes(stored.stat().st_size))
    scan_store(farm.database, farm.files)
    assert [expected.damaged for expected, _ in published_blobs(farm.database, farm.files)] == [True, False]
