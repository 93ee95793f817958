"""Errors that reach a person. Each names its cause and its remedy, and has an exit status."""


class FarmError(Exception):
    """Something could not be done. Shown as a message, never as a traceback."""

    exit_status = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        if not self.remedy:
            return self.cause
        cause = self.cause.rstrip(".")
        return f"{cause}{'' if cause.endswith('?') else '.'} {self.remedy}"


class UsageError(FarmError):
    """A wrong call or setting."""

    exit_status = 2


class MachineError(FarmError):
    """This machine can't do the work now: a missing program, a full disk. No package is to blame."""


class TargetError(MachineError):
    """This machine can't build for one target now, though it may for others."""


class InvalidWheelError(FarmError):
    """A wheel that must not be published."""


class ProtocolError(FarmError):
    """A message that is malformed or out of order."""
