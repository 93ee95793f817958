"""What can go wrong when the farm asks upstream."""

from wheelfarm_common.errors import FarmError
from wheelfarm_common.text import one_line, without_credentials


class UnknownProjectError(FarmError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"Upstream has no project named {name}", "Check the spelling, and WHEELFARM_UPSTREAM."
        )
        self.name = name


class UpstreamError(FarmError):
    """Upstream gave no usable answer. That says nothing about what it holds."""

    def __init__(
        self, url: str, problem: str, remedy: str = "Check the network and WHEELFARM_UPSTREAM, and try again."
    ) -> None:
        super().__init__(one_line(without_credentials(f"Can't read upstream's {url}: {problem}")), remedy)


class BadAnswerError(ValueError):
    """An answer that is cut short, garbled or a passing refusal. Another try may do better."""


class OversizedError(Exception):
    """A page beyond one of the farm's limits. Another try would end the same way."""
