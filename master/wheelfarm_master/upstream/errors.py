"""What asking upstream may raise. Code that only catches these need not load the HTTP client."""

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.text import one_line, without_credentials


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
