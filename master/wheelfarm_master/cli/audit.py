"""`wheelfarm list` and `wheelfarm sbom`: what the farm's wheels are, and what is in them."""

import time
from collections.abc import Iterator, Sequence

import click
from packaging.version import Version

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.inventory import Library
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.text import counted, iso_time, size
from wheelfarm_master.cli.options import current_farm, json_option, target_option
from wheelfarm_master.cli.output import columns, say, say_json, tell
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.contents import WheelRecord, wheel_records, with_libraries
from wheelfarm_master.reports.sbom import sbom_of

_PROGRESS_SECONDS = 5


def _matching(farm: Farm, specs: Sequence[Spec], targets: Sequence[str]) -> Iterator[WheelRecord]:
    names = [spec.name for spec in specs]
    with farm.database.connect() as connection:
        for wheel in wheel_records(connection, farm.settings.keep_deleted, names=names, targets=targets):
            own = (spec for spec in specs if spec.name == wheel.name)
            if not specs or any(spec.specifier.contains(wheel.version, prereleases=True) for spec in own):
                yield wheel


def _linking(farm: Farm, wheels: Iterator[WheelRecord], package: str) -> list[WheelRecord]:
    """Those that have the package's library. It says what it could not see."""
    found, read, lost, opaque = [], 0, 0, 0
    next_report = time.monotonic() + _PROGRESS_SECONDS
    for wheel in wheels:
        read += wheel.is_unread
        wheel = with_libraries(farm.database, farm.files, wheel)
        if wheel.links(package):
            found.append(wheel)
        elif wheel.withdrawal is None:
            lost += wheel.is_unread
            opaque += wheel.may_hide_static_code
        if read and time.monotonic() > next_report:
            next_report = time.monotonic() + _PROGRESS_SECONDS
            tell(f"Reading wheels that have no record of their libraries, once only: {read:,} so far.")
    if opaque:
        tell(
            f"{counted(opaque, 'other wheel')} may have it linked statically: no slave recorded what went "
            'into them. `wheelfarm list --json` shows them with "recorded": false.'
        )
    if lost:
        tell(f"{counted(lost, 'wheel')} could not be read from the store. Run `wheelfarm check`.")
    return found


def _as_json(wheel: WheelRecord, libraries: Sequence[Library]) -> dict[str, object]:
    keys = (
        "name",
        "version",
        "target",
        "filename",
        "sha256",
        "size",
        "runtime_packages",
        "imported",
        "private",
    )
    return {key: to_json(getattr(wheel, key)) for key in keys} | {
        "published": iso_time(wheel.published_at),
        "withdrawn": to_json(wheel.withdrawal),
        "recorded": wheel.inventory is not None,
        "libraries": to_json(libraries),
    }


def _describe(library: Library) -> str:
    version = f" {library.version}" if library.version else ""
    return f"{library.linkage}: {library.package or library.name}{version}"


def _row(wheel: WheelRecord, package: str | None) -> list[str]:
    remarks = list(dict.fromkeys(map(_describe, wheel.links(package)))) if package else []
    remarks += [f"withdrawn: {wheel.withdrawal}"] if wheel.withdrawal else []
    day = wheel.published_at.date().isoformat()
    return [wheel.filename, wheel.target, size(wheel.size), day, ", ".join(remarks)]


@click.command("list")
@click.argument("specs", metavar="[SPEC]...", nargs=-1)
@click.option("--links", metavar="PACKAGE", help="Only wheels that link or bundle this package's library.")
@click.option("--all", "everything", is_flag=True, help="Include withdrawn and removed wheels.")
@target_option
@json_option
def list_command(
    specs: tuple[str, ...], links: str | None, everything: bool, targets: tuple[str, ...], as_json: bool
) -> None:
    """List the wheels that the farm offers, on every target.

    PACKAGE is a Debian package such as libssl3, its source package, or a library's filename. A wheel that
    has the library as `static` or `bundled` needs a rebuild after an advisory. For the others, updating
    the device is enough.

    \b
    Examples:
      wheelfarm list numpy
      wheelfarm list --links libssl3
    """
    if links is not None and not links.strip():
        raise click.BadParameter("name a package, such as libssl3", param_hint="--links")
    package = links and links.strip()
    with current_farm() as farm:
        matching = _matching(farm, list(map(Spec.parse, specs)), targets)
        found = _linking(farm, matching, package) if package else list(matching)
    shown = [wheel for wheel in found if everything or wheel.withdrawal is None]
    shown.sort(key=lambda wheel: (wheel.name, Version(wheel.version), wheel.target))
    if as_json:
        say_json([_as_json(wheel, wheel.links(package) if package else wheel.libraries) for wheel in shown])
    elif shown:
        say(columns([_row(wheel, package) for wheel in shown], right=[2]))
    else:
        tell(f"No wheel on offer {f'links {package}' if package else 'matches' if specs else 'yet'}.")
    if package and len(found) > len(shown):
        tell(f"Devices may also have {counted(len(found) - len(shown), 'withdrawn wheel')}: see --all.")


@click.command("sbom")
@click.argument("spec")
@click.option(
    "--target", metavar="TARGET", help="The wheel's target. [default: default_target, or the only one]"
)
def sbom_command(spec: str, target: str | None) -> None:
    """Print a wheel's software bill of materials, as CycloneDX JSON.

    It is that of the newest build of the newest release that matches SPEC. For any other wheel, give its
    filename as SPEC.

    \b
    Example:
      wheelfarm sbom cryptography==44.0.2 --target trixie-armv7l > cryptography.cdx.json
    """
    filename = spec.rpartition("/")[2] if spec.endswith(".whl") else None
    wanted = Spec.parse(filename.partition("-")[0] if filename else spec)
    with current_farm() as farm:
        chosen = farm.settings.target(target).name
        found = [each for each in _matching(farm, [wanted], ()) if filename in (None, each.filename)]
        targets = sorted({each.target for each in found})
        if target is None and len(targets) == 1:
            chosen = targets[0]
        if chosen not in targets:
            elsewhere = f"It has one for {', '.join(targets)}: give --target."
            remedy = (
                elsewhere
                if targets
                else "`wheelfarm list` shows what it has. Upstream's own wheels have none."
            )
            raise FarmError(f"The farm has no wheel of {spec} for {chosen}", remedy)
        wheel = max((each for each in found if each.target == chosen), key=_preference)
        wheel = with_libraries(farm.database, farm.files, wheel)
        say_json(sbom_of(wheel, farm.settings.targets.get(chosen)))


def _preference(wheel: WheelRecord) -> tuple[object, ...]:
    version = Version(wheel.version)
    return (
        wheel.withdrawal is None,
        not version.is_prerelease,
        version,
        wheel.build_number,
        not wheel.armv6_copy,
    )
