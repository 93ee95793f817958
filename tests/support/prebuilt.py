"""Verifying and examining wheels that a test has put together, which is far quicker than building them."""

import contextlib
import hashlib
import itertools
import uuid

import pytest

from tests.support.slots import NATIVE, LocalFarm, make_slot, shared_cache
from tests.support.wheels import make_wheel
from wheelfarm_common.model.builds import BuildOrder, GivenWheel, Sdist
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.protocol.tasks import ExamineTask
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.pipeline import run_task
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.runner import capture
from wheelfarm_slave.verify.verification import verify

NATIVE_TAG = f"{NATIVE.abi}-{NATIVE.abi}-{NATIVE.platform}"
EXTENSION = """
#include <Python.h>
long answer(void);
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "fast"};
PyMODINIT_FUNC PyInit_fast(void) { return answer() ? PyModule_Create(&module) : NULL; }
"""


class Prebuilt:
    def __init__(self, folder, upstream):
        self.upstream = upstream
        self.farm = LocalFarm()
        self._folders = (folder / str(number) for number in itertools.count())

    def dependency(self, files=None):
        """The name of a new project with a wheel of those files, or with only an sdist."""
        name = f"dep{uuid.uuid4().hex}"
        wheel = files and make_wheel(next(self._folders), name, files=files)
        self.upstream.add(wheel or f"{name}-1.0.tar.gz")
        return name

    def compile(self, script, sources, packages=()):
        """Run a shell script in the build root, and give the libraries that it leaves, by path."""
        folder = next(self._folders)
        folder.mkdir()
        for name, text in sources.items():
            (folder / name).write_text(text)
        with Cache(shared_cache()) as cache:
            ended, output = capture(
                Roots(NATIVE, cache).build(packages),
                ["sh", "-ec", script],
                mounts=[Mount(folder, "/build", writable=True)],
                environment={"CC": f"gcc -shared -fPIC -I/usr/include/python{NATIVE.python_minor}"},
                directory="/build",
            )
        assert ended.exit_status == 0, output
        return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.so*")}

    def verify(
        self,
        files,
        *dependencies,
        tag="py3-none-any",
        packages=(),
        project="gadget",
        target=NATIVE,
        pc_wheel=None,
        **recipe,
    ):
        folder = next(self._folders)
        slot = make_slot(folder, farm=self.farm)
        wheel = make_wheel(slot.workspace, project, files=files, dependencies=dependencies, tag=tag)
        order = BuildOrder(
            project,
            "1.0",
            target,
            Sdist("", ""),
            self.upstream.url,
            recipe=Recipe(**recipe),
            pc_wheel=pc_wheel,
        )
        with _printing(slot.log), Attempt(order, slot) as attempt:
            return verify(wheel, attempt, packages, ())

    def pc_wheel(self, files):
        wheel = make_wheel(next(self._folders), "gadget", files=files, tag="cp311-cp311-manylinux2014_x86_64")
        return Sdist(wheel.name, *self._serve(wheel))

    def judge(self, *arguments, **options):
        return self.verify(*arguments, **options).verdict

    def examine(self, files, *dependencies, tag="py3-none-any", sdist=None, **recipe):
        """The report of an order to examine upstream's wheel."""
        folder = next(self._folders)
        slot = make_slot(folder, farm=self.farm)
        wheel = make_wheel(folder, "gadget", files=files, dependencies=dependencies, tag=tag)
        given = GivenWheel(wheel.name, *self._serve(wheel))
        source = Sdist(sdist.name, *self._serve(sdist)) if sdist else Sdist("", "")
        order = BuildOrder("gadget", "1.0", NATIVE, source, self.upstream.url, recipe=Recipe(**recipe))
        with _printing(slot.log):
            return run_task(ExamineTask(order, given), slot)

    def _serve(self, path):
        self.upstream.add(path)
        return f"{self.upstream.origin}/files/{path.name}", {
            "sha256": hashlib.sha256(path.read_bytes()).hexdigest()
        }


@contextlib.contextmanager
def _printing(log):
    try:
        yield
    finally:
        print(log.read_text())


@pytest.fixture
def prebuilt(tmp_path, upstream):
    return Prebuilt(tmp_path, upstream)
