"""What a plan asks the queue for, and how a command finds its results again."""

from collections.abc import Mapping
from typing import NamedTuple

from packaging.utils import NormalizedName
from packaging.version import Version

from wheelfarm_common.index_pages.listing import ListedFile, ListedRelease, Listing
from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.wheel_warnings import WheelWarning
from wheelfarm_master.catalogue.choice import pc_wheel
from wheelfarm_master.config.recipe_files import WrittenRecipe
from wheelfarm_master.operations.building.lock_file import BuildNote
from wheelfarm_master.queue.job_types import Audience
from wheelfarm_master.queue.results import JobResult


class BuildKey(NamedTuple):
    name: NormalizedName
    version: Version
    target: str
    audience: Audience


Results = Mapping[BuildKey, JobResult]
"""A command's own jobs so far."""


@frozen
class PlannedBuild:
    name: NormalizedName
    version: Version
    target: Target
    listing: Listing
    recipe: WrittenRecipe
    recipe_digest: str
    """As a lock notes it. The tools that a lock adds to `recipe` do not count."""
    audience: Audience
    forced: bool
    pinned: bool
    """Whether it was asked for by its exact version, which holds for a yanked release too."""
    upstream_wheel: ListedFile | None
    """What a device gets unless the job has wheels."""
    warnings: tuple[WheelWarning, ...] = ()
    has_unknown_dependencies: bool = False
    result: JobResult | None = None
    """Set when a lock's hashes decide the wheel, and no job is needed any more."""
    note: BuildNote | None = None
    """What a lock says of the wheel that is to be kept, or built again."""
    least_build_number: int = 0

    @property
    def key(self) -> BuildKey:
        return BuildKey(self.name, self.version, self.target.name, self.audience)

    @property
    def release(self) -> ListedRelease | None:
        """None for one that only the farm has, as after an import."""
        return self.listing.releases.get(self.version)

    @property
    def likely_effort(self) -> tuple[int, int]:
        """For ordering. The size of its compiled wheel for a PC says most, and then that of its sdist."""
        if self.release is None:
            return 0, 0
        compiled, sdist = pc_wheel(self.release.files, self.target), self.release.sdist
        return (compiled.size or 1) if compiled else 0, (sdist.size or 0) if sdist else 0

    def refused(self, why: Diagnosis) -> JobResult:
        return JobResult(
            None, self.name, str(self.version), self.target.name, State.FAILED, why.reason, diagnosis=why
        )


Line = PlannedBuild | JobResult
"""One line of a plan. One that has failed already is its result."""
