"""A build's page, the lines that it fetches while the build runs, and its log as a file."""

import itertools

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response, StreamingResponse

from wheelfarm_common.model.frozen import frozen
from wheelfarm_master.reports.build_details import AttemptReport, Build, find_build
from wheelfarm_master.reports.build_logs import (
    WINDOW_LINES,
    Window,
    count_lines,
    error_line,
    offset_of_line,
    quoted_lines,
    read_pieces,
    read_window,
)
from wheelfarm_master.storage.logs import Log
from wheelfarm_master.web.pages.request_context import RequestContext


@frozen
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


def _find(context: RequestContext) -> tuple[Build, AttemptReport | None]:
    with context.farm.database.connect() as connection:
        build = find_build(connection, context.number("job") or 0, context.farm.settings.keep_deleted)
    if build is None:
        raise HTTPException(404, "The farm has no such build.")
    asked = context.number("attempt")
    attempt = build.attempt(asked)
    if attempt is None and asked is not None:
        raise HTTPException(404, "This build has no such attempt.")
    return build, attempt


def _phase(build: Build) -> str:
    """When this changes, an open page is out of date."""
    return f"{build.result.state}-{len(build.attempts)}"


_INTERRUPTIONS = {
    "cancelled": "The farm's operator cancelled this build.",
    "lost": "The slave was lost during this build.",
    "returned": "The slave gave this build back to the queue.",
}


def _closing_line(attempt: AttemptReport | None) -> str | None:
    """For a log that stops in the middle, because the slave never came to write its result."""
    if attempt is None or attempt.finished_at is None or attempt.outcome not in _INTERRUPTIONS:
        return None
    return f"wheelfarm: {_INTERRUPTIONS[attempt.outcome]} The log ends here."


def _evidence(build: Build, attempt: AttemptReport) -> tuple[str, ...] | None:
    """None unless the attempt has failed."""
    diagnosis = attempt.report.diagnosis if attempt.report else None
    if attempt.outcome == "failed":
        diagnosis = diagnosis or build.result.diagnosis
    return diagnosis.evidence if diagnosis else None


def _log_view(
    context: RequestContext, log: Log, attempt: AttemptReport, evidence: tuple[str, ...] | None
) -> LogView:
    """The window that was asked for, or else the one around the error, or else the log's end."""
    total = count_lines(log, growing=attempt.is_running)
    error = None if evidence is None else error_line(log, evidence)
    last_window = max(1, total - WINDOW_LINES + 1)
    focus = context.number("line") or error
    first = context.number("from") or (focus - WINDOW_LINES // 2 if focus else last_window)
    first = max(1, min(first, last_window))
    window = read_window(log, offset_of_line(log, first), first, growing=attempt.is_running)
    marked = quoted_lines(window, evidence or ())
    return LogView(window, first, total, context.farm.logs.size(attempt.id), error, marked)


def build_page(context: RequestContext) -> Response:
    build, attempt = _find(context)
    log = None
    if attempt and not attempt.log_pruned:
        log = _log_view(context, context.farm.logs.log(attempt.id), attempt, _evidence(build, attempt))
    return context.page(
        "build.html",
        build=build,
        attempt=attempt,
        log=log,
        phase=_phase(build),
        closing_line=_closing_line(attempt),
        window_lines=WINDOW_LINES,
    )


def live(context: RequestContext) -> Response:
    """How the job stands and, given an offset and its line's number, the lines from there on."""
    build, attempt = _find(context)
    answer: dict[str, object] = {"phase": _phase(build), "stage": build.result.stage}
    offset, line = context.number("offset"), context.number("line") or 1
    if attempt and offset is not None:
        offset = min(offset, context.farm.logs.size(attempt.id))
        window = read_window(context.farm.logs.log(attempt.id), offset, line, growing=attempt.is_running)
        answer |= {
            "html": context.html("log_lines.html", lines=window.lines, attempt=attempt, marked=()),
            "offset": window.end,
            "line": line + len(window.lines),
            "more": len(window.lines) == WINDOW_LINES,
        }
    return JSONResponse(answer)


def log_file(context: RequestContext) -> Response:
    build, attempt = _find(context)
    if attempt is None or attempt.log_pruned:
        raise HTTPException(410, "This log has been pruned.")
    pieces = read_pieces(context.farm.logs.log(attempt.id), growing=attempt.is_running)
    name = f"{build.result.name}-{build.result.version}-{build.result.target}-{attempt.id}.log"
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    ending = [f"\n{line}\n"] if (line := _closing_line(attempt)) else []
    text = itertools.chain((piece.text for piece in pieces), ending)
    return StreamingResponse(text, headers=headers, media_type="text/plain")
