"""A build's page, the lines that it fetches while the build runs, and its log as a file."""

from dataclasses import dataclass
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response, StreamingResponse

from wheelfarm_master.pages.visits import Visit
from wheelfarm_master.reports.attempts import AttemptReport
from wheelfarm_master.reports.builds import Build, find_build
from wheelfarm_master.reports.log_lines import (
    WINDOW_LINES,
    Window,
    count_lines,
    error_line,
    offset_of_line,
    quoted_lines,
    read_window,
)
from wheelfarm_master.reports.log_text import read_pieces


@dataclass(frozen=True)
class LogView:
    window: Window
    first: int
    total: int
    size: int
    error: int | None
    marked: set[int]
    """The lines in the window that the diagnosis quotes."""

    @property
    def next(self) -> int:
        return self.first + len(self.window.lines)


def _find(visit: Visit) -> tuple[Build, AttemptReport | None]:
    with visit.farm.database.connect() as connection:
        build = find_build(connection, visit.number("job") or 0)
    if build is None:
        raise HTTPException(404, "The farm has no such build.")
    asked = visit.number("attempt")
    attempt = build.attempt(asked)
    if attempt is None and asked is not None:
        raise HTTPException(404, "This build has no such attempt.")
    return build, attempt


def _phase(build: Build) -> str:
    """When this changes, an open page is out of date."""
    return f"{build.result.state}-{len(build.attempts)}"


def _evidence(build: Build, attempt: AttemptReport) -> tuple[str, ...] | None:
    """None unless the attempt has failed."""
    diagnosis = attempt.report.diagnosis if attempt.report else None
    if attempt.outcome == "failed":
        diagnosis = diagnosis or build.result.diagnosis
    return diagnosis.evidence if diagnosis else None


def _log_view(visit: Visit, path: Path, attempt: AttemptReport, evidence: tuple[str, ...] | None) -> LogView:
    """The window that was asked for, or else the one around the error, or else the log's end."""
    total = count_lines(path, growing=attempt.is_running)
    error = None if evidence is None else error_line(path, evidence)
    last_window = max(1, total - WINDOW_LINES + 1)
    focus = visit.number("line") or error
    first = visit.number("from") or (focus - WINDOW_LINES // 2 if focus else last_window)
    first = max(1, min(first, last_window))
    window = read_window(path, offset_of_line(path, first), first, growing=attempt.is_running)
    marked = quoted_lines(window, evidence or ())
    return LogView(window, first, total, visit.farm.logs.size(attempt.id), error, marked)


def build_page(visit: Visit) -> Response:
    build, attempt = _find(visit)
    log = None
    if attempt and not attempt.log_pruned:
        log = _log_view(visit, visit.farm.logs.path(attempt.id), attempt, _evidence(build, attempt))
    return visit.page(
        "build.html", build=build, attempt=attempt, log=log, phase=_phase(build), window_lines=WINDOW_LINES
    )


def live(visit: Visit) -> Response:
    """How the job stands and, given an offset and its line's number, the lines from there on."""
    build, attempt = _find(visit)
    answer: dict[str, object] = {"phase": _phase(build), "stage": build.result.stage}
    offset, line = visit.number("offset"), visit.number("line") or 1
    if attempt and offset is not None:
        offset = min(offset, visit.farm.logs.size(attempt.id))
        window = read_window(visit.farm.logs.path(attempt.id), offset, line, growing=attempt.is_running)
        answer |= {
            "html": visit.html("log_lines.html", lines=window.lines, attempt=attempt, marked=()),
            "offset": window.end,
            "line": line + len(window.lines),
            "more": len(window.lines) == WINDOW_LINES,
        }
    return JSONResponse(answer)


def log_file(visit: Visit) -> Response:
    build, attempt = _find(visit)
    if attempt is None or attempt.log_pruned:
        raise HTTPException(410, "This log has been pruned.")
    pieces = read_pieces(visit.farm.logs.path(attempt.id), growing=attempt.is_running)
    name = f"{build.result.name}-{build.result.version}-{build.result.target}-{attempt.id}.log"
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return StreamingResponse((piece.text for piece in pieces), headers=headers, media_type="text/plain")
