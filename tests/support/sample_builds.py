"""Sample projects built against a mock upstream, without a master."""

import itertools
import zipfile
from dataclasses import dataclass

import pytest

from tests.support.projects import order_for, project_files, write_sdist
from tests.support.slots import NATIVE, make_slot, shared_cache
from tests.support.upstream import MockUpstream
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_slave.building.attempt import Attempt, PipResult
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.target_roots import Roots


@dataclass
class Result:
    trial: PipResult
    log: str

    @property
    def files(self):
        assert self.trial.wheels, self.log
        with zipfile.ZipFile(self.trial.wheels[0]) as wheel:
            return {name: wheel.read(name) for name in wheel.namelist()}


class Bench:
    """Builds sample projects against a mock upstream."""

    def __init__(self, upstream, folder):
        self.upstream, self.folder = upstream, folder
        self._numbers = itertools.count()

    def new_folder(self):
        return self.folder / f"folder {next(self._numbers)}"

    def slot(self, **fields):
        return make_slot(self.new_folder(), **fields)

    def order(self, project="in-tree-backend", files=None, code="", requires=None, **fields):
        """An order for a sample, with `code` to run in its build hook and other build requirements."""
        files = project_files(project) | (files or {})
        if code:
            hook = f"\n_build = build_wheel\ndef build_wheel(*arguments):\n    exec({code!r}, {{}})\n"
            files["backend.py"] += f"{hook}    return _build(*arguments)\n".encode()
        if requires is not None:
            files["pyproject.toml"] = files["pyproject.toml"].replace(b"[]", repr(requires).encode())
        return self.order_of(write_sdist(self.new_folder(), project, "1.0", files), **fields)

    def order_of(self, sdist, upstream=None, **fields):
        return order_for(sdist, self.upstream.add(sdist).url, upstream or self.upstream.url, **fields)

    def build(self, order, recipe=None, slot=None, **options):
        slot = slot or self.slot()
        with Attempt(order, slot) as attempt:
            trial = attempt.try_build((recipe or Recipe()).with_variables_read(), **options)
        return Result(trial, slot.log.read_text())


@pytest.fixture
def bench(tmp_path):
    with MockUpstream() as upstream:
        upstream.pass_through("pip", "setuptools", "iniconfig")
        yield Bench(upstream, tmp_path)


@pytest.fixture(scope="session")
def roots():
    with Cache(shared_cache()) as cache:
        yield Roots(NATIVE, cache)
