"""Making setuptools compile side by side: several extensions at once, or else the sources of one.

The work is done in forks. Threads would be lighter, but qemu-user can hang when a process with threads forks.
What fails in a fork runs once more in the build's own process, to raise the error that setup.py may expect.
"""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

Step = Callable[[], object]

_STOCK_MODULES = ("distutils.", "setuptools.", "Cython.")


def install(jobs: int) -> None:
    """Change the classes of setuptools, if that has been imported."""
    compilers = sys.modules.get("distutils.ccompiler")
    commands = sys.modules.get("distutils.command.build_ext")
    if jobs < 2 or compilers is None or commands is None:
        return
    workers = _Workers(jobs)
    _share_out_sources(compilers.CCompiler, workers)
    if hasattr(commands.build_ext, "_build_extensions_serial"):
        _share_out_extensions(commands.build_ext, workers)


class _Workers:
    def __init__(self, jobs: int) -> None:
        self.jobs = jobs

    def may_run(self, owner: Any, method: str) -> bool:
        """A package that builds in a way of its own, or in threads, may count on order or on shared state."""
        threading = sys.modules.get("threading")
        if self.jobs < 2 or method in vars(owner) or (threading and threading.active_count() > 1):
            return False
        return str(getattr(owner, method).__module__).startswith(_STOCK_MODULES)

    def run(self, steps: Sequence[Step]) -> list[Step]:
        """Run steps until one fails. The result is what failed and what is left."""
        waiting = list(steps)
        running: dict[int, Step] = {}
        failed: list[Step] = []
        while running or (waiting and not failed):
            if waiting and not failed and len(running) < self.jobs:
                step = waiting.pop(0)
                running[self._start(step)] = step
                continue
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
            # A child that setup.py started is not ours to reap.
            child = ended.si_pid if ended and ended.si_pid in running else next(iter(running))
            step = running.pop(child)
            if os.waitpid(child, 0)[1]:
                failed.append(step)
        return failed + waiting

    def _start(self, step: Step) -> int:
        sys.stdout.flush()
        sys.stderr.flush()
        child = os.fork()
        if child == 0:
            status, self.jobs = 1, 1
            try:
                step()
                sys.stdout.flush()
                status = 0
            finally:
                os._exit(status)
        return child


def _share_out_sources(compiler_class: Any, workers: _Workers) -> None:
    in_sequence = compiler_class.compile

    @functools.wraps(in_sequence)
    def compile(compiler: Any, *arguments: Any, **options: Any) -> Any:
        if not workers.may_run(compiler, "_compile"):
            return in_sequence(compiler, *arguments, **options)
        steps: list[Step] = []
        compile_one = compiler._compile
        compiler._compile = lambda *source: steps.append(functools.partial(compile_one, *source))
        try:
            objects = in_sequence(compiler, *arguments, **options)
        finally:
            del compiler._compile
        for step in workers.run(steps) if len(steps) > 1 else steps:
            step()
        return objects

    compiler_class.compile = compile


def _share_out_extensions(command_class: Any, workers: _Workers) -> None:
    in_sequence = command_class._build_extensions_serial

    def build_extensions(command: Any) -> None:
        extensions = command.extensions
        # A source that two extensions share is compiled twice to one object file, with different flags.
        objects = [Path(source).with_suffix("") for extension in extensions for source in extension.sources]
        is_worthwhile = len(extensions) >= workers.jobs and len(objects) < 4 * len(extensions)
        is_independent = len(set(objects)) == len(objects) and not command.force
        if is_worthwhile and is_independent and workers.may_run(command, "build_extension"):
            workers.run([functools.partial(command.build_extension, extension) for extension in extensions])
        # This finds the finished ones up to date.
        in_sequence(command)

    command_class._build_extensions_serial = build_extensions
