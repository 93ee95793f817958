"""What a slave can be asked to do. Each task has an order, with the source, target, recipe and limits."""

from typing import Literal

from wheelfarm_common.model.builds import BuildOrder, GivenWheel, WheelFile
from wheelfarm_common.model.frozen import frozen


@frozen
class BuildTask:
    """Build the order's source into wheels."""

    order: BuildOrder
    kind: Literal["build"] = "build"


@frozen
class ExamineTask:
    """Try a wheel that the farm did not build. If it is no good, build the order's source, if it has one."""

    order: BuildOrder
    wheel: GivenWheel
    kind: Literal["examine"] = "examine"


@frozen
class MetadataTask:
    """Ask a snapshot's backend for its name, version and dependencies. The order may lack the first two."""

    order: BuildOrder
    kind: Literal["metadata"] = "metadata"


@frozen
class SuiteTask:
    """Run the tests of the order's source against a wheel. The recipe has that wheel's runtime packages."""

    order: BuildOrder
    wheel: GivenWheel
    kind: Literal["test"] = "test"


Task = BuildTask | ExamineTask | MetadataTask | SuiteTask


@frozen
class FinishedTry:
    """What `wheelfarm shell` hands to the slave's code on its own machine. It never crosses the network."""

    order: BuildOrder
    """Its `learned` is all that the try added to the recipe."""
    build_requirements: tuple[str, ...]
    farm_wheels: dict[str, tuple[WheelFile, ...]]
    """By name, the farm's wheels of those."""
    private_names: tuple[str, ...]
