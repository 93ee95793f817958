"""Where each target's index stands in the site."""

from typing import NamedTuple

from wheelfarm_master.settings.model import Settings


class Mount(NamedTuple):
    path: str
    """Below the site's root, with no slash at either end."""
    target: str

    @property
    def site_root(self) -> str:
        """The relative URL from a project's page up to the site's root."""
        return "../" * (self.path.count("/") + 2)


def mounts_of(settings: Settings) -> list[Mount]:
    by_name = [Mount(f"{name}/simple", name) for name in settings.targets]
    return [Mount("simple", settings.default_target), *by_name]
