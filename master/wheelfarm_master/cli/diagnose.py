"""`wheelfarm diagnose`: the reason for a failure, from any pip build log."""

import contextlib
import gzip
import io
import json
import sys
import zlib
from pathlib import Path
from typing import IO, cast

import click

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.text import one_line
from wheelfarm_common.system.user_files import encoding_of

_PASSED = "The log shows a build that passed."


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@click.option("--json", "as_json", is_flag=True, help="Print an object with the reason and its evidence.")
def diagnose(file: str, as_json: bool) -> None:
    """Say why an install, a build or an import failed, and what to do about it.

    FILE is pip's output, a traceback or the farm's own log, plain or gzipped. Give - for standard input.

    \b
    Example:
      pip wheel pyalsaaudio --log build.log
      wheelfarm diagnose build.log
    """
    diagnosis = _diagnose_file(file)
    if as_json:
        passed = {"reason": None, "summary": _PASSED, "advice": "", "evidence": (), "subject": None}
        click.echo(json.dumps(to_json(diagnosis) if diagnosis else passed, indent=2))
    elif diagnosis is None:
        click.echo(_PASSED)
    else:
        click.echo(f"{diagnosis.reason}: {diagnosis.summary}")
        for line in diagnosis.evidence:
            click.echo(f"  > {line}")
        if diagnosis.advice:
            click.echo(diagnosis.advice)


def _diagnose_file(file: str) -> Diagnosis | None:
    from wheelfarm_common.diagnosis.logs import diagnose_log  # Late, so that --help stays instant.

    try:
        with contextlib.ExitStack() as stack:
            stream = sys.stdin.buffer if file == "-" else stack.enter_context(Path(file).open("rb"))
            return diagnose_log(_as_text(stream))
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        raise UsageError(
            one_line(f"Can't read {file}: {cause}"), "Give a log made by pip -v or pip --log."
        ) from None


def _as_text(stream: IO[bytes]) -> IO[str]:
    """Logs come gzipped from farms, and as UTF-16 from PowerShell."""
    content: io.BufferedReader | gzip.GzipFile = io.BufferedReader(cast(io.RawIOBase, stream))
    if content.peek(2).startswith(b"\x1f\x8b"):
        content = gzip.GzipFile(fileobj=content)
    return io.TextIOWrapper(content, encoding_of(content.peek(4)), errors="replace")
