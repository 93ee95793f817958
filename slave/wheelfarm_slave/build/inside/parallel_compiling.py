"""Compiling the sources of one setuptools extension side by side, which setuptools itself does not."""

import functools
import os
import sys
from typing import Any


def install(jobs: int) -> None:
    """Change the compiler class of setuptools, if that has been imported."""
    module = sys.modules.get("distutils.ccompiler")
    if module is None or jobs < 2:
        return
    in_sequence = module.CCompiler.compile

    @functools.wraps(in_sequence)
    def compile(compiler: Any, sources: Any, *arguments: Any, **options: Any) -> Any:
        if not _is_stock(compiler):
            return in_sequence(compiler, sources, *arguments, **options)
        steps: list[tuple[Any, ...]] = []
        compiler._compile = lambda *step: steps.append(step)
        try:
            objects = in_sequence(compiler, sources, *arguments, **options)
        finally:
            del compiler._compile
        # What failed runs once more in this process, to raise the very error that setup.py may expect.
        for step in _run_side_by_side(compiler, steps, jobs) if len(steps) > 1 else steps:
            compiler._compile(*step)
        return objects

    module.CCompiler.compile = compile


def _is_stock(compiler: Any) -> bool:
    """A package that compiles in a way of its own, or in threads, may count on order or on shared state."""
    threading = sys.modules.get("threading")
    if "_compile" in vars(compiler) or (threading and threading.active_count() > 1):
        return False
    return str(compiler._compile.__module__).startswith(("distutils.", "setuptools."))


def _run_side_by_side(compiler: Any, steps: list[tuple[Any, ...]], jobs: int) -> list[tuple[Any, ...]]:
    """Run steps in child processes until one fails. The result is that step and those that are left.

    Threads would be lighter, but qemu-user can hang when a process that has threads forks.
    """
    waiting = list(steps)
    running: dict[int, tuple[Any, ...]] = {}
    failed: list[tuple[Any, ...]] = []
    while running or (waiting and not failed):
        if waiting and not failed and len(running) < jobs:
            step = waiting.pop(0)
            running[_start(compiler, step)] = step
            continue
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        # A child that setup.py started is not ours to reap.
        child = ended.si_pid if ended and ended.si_pid in running else next(iter(running))
        step = running.pop(child)
        if os.waitpid(child, 0)[1]:
            failed.append(step)
    return failed + waiting


def _start(compiler: Any, step: tuple[Any, ...]) -> int:
    sys.stdout.flush()
    sys.stderr.flush()
    child = os.fork()
    if child == 0:
        status = 1
        try:
            compiler._compile(*step)
            sys.stdout.flush()
            status = 0
        finally:
            os._exit(status)
    return child
