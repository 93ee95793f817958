"""An image's root, and what its files may not reach on a slave. `make device-trial` builds on images."""

import subprocess
from dataclasses import replace

from tests.support.slots import NATIVE
from wheelfarm_common.model.targets import Image, Tarball
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.roots.unpacking import STATUS, installed_versions, record_installed
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.sandbox.runner import capture


def on_image(sha256, **fields):
    image = Image("docker://own", "", Tarball("/files.tar", sha256), "/usr/bin/python3.11", NATIVE.python)
    return replace(NATIVE, image=image, **fields)


def test_an_images_root_runs_its_python_and_takes_only_the_packages_that_it_lacks(roots):
    (files,) = roots.runtime().folders

    def fetch(_, path):
        subprocess.run(["tar", "--create", "--file", path, "--directory", files, "."], check=True)

    root = Roots(on_image("the runtime root"), roots.cache, fetch_tarball=fetch).runtime(["libyaml-0-2"])
    assert list(root.added) == ["libyaml-0-2"]
    assert files not in root.folders
    code = "import ctypes, sys; ctypes.CDLL('libyaml-0.so.2'); print(sys.prefix)"
    assert capture(root, ["python", "-c", code])[1] == "/opt/environment\n"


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
