"""What an image's files and programs may not reach on a slave."""

from dataclasses import replace

from tests.support.slots import NATIVE
from wheelfarm_common.model.targets import Image, Tarball
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.roots.unpacking import STATUS, installed_versions, record_installed
from wheelfarm_slave.sandbox.root import Root


def on_image(sha256, **fields):
    image = Image("docker://own", "", Tarball("/files.tar", sha256), "/usr/bin/python3.11", NATIVE.python)
    return replace(NATIVE, image=image, **fields)


def test_no_other_target_gets_the_byte_code_of_an_images_python_or_of_its_archives(roots):
    with_archive = Roots(on_image("a", mirror="http://own.example", keyring="a2V5"), roots.cache)
    others = [Roots(on_image(sha256), roots.cache) for sha256 in "ab"]
    assert len({each.python_key for each in (roots, with_archive, with_archive.tools, *others)}) == 5
    assert with_archive.official.target == others[0].official.target == NATIVE


def test_a_name_that_apt_would_take_for_an_option_is_no_package(tmp_path):
    (status := tmp_path / "image" / STATUS).parent.mkdir(parents=True)
    stanza = "Package: {}\nStatus: install ok installed\nVersion: 1\n\n"
    status.write_text("".join(map(stanza.format, ("libc6", "-oDir=/", "../../up"))))
    record_installed(Root(on_image("a"), (tmp_path / "image",)), tmp_path / "records")
    assert installed_versions(tmp_path / "records") == {"libc6": "1"}
