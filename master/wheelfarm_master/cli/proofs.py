"""`wheelfarm sbom`, `provenance` and `reproduce`: what went into a wheel, and the proof of that."""

from pathlib import Path

import click
from packaging.version import Version

from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.text import one_line
from wheelfarm_master.audits.wheels import Selection, farm_wheels
from wheelfarm_master.cli.audit import fail_if_incomplete, installations_of
from wheelfarm_master.cli.options import current_farm, file_options
from wheelfarm_master.cli.output import describe, say, say_json, tell, tell_all
from wheelfarm_master.cli.progress import Waiter
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.contents import WheelRecord, with_libraries
from wheelfarm_master.index.provenance import bundle_of, farm_signer
from wheelfarm_master.operations.building.read import BuildRequest
from wheelfarm_master.operations.reproducing import reproduce
from wheelfarm_master.reports.sbom import application_sbom, sbom_of

_SHOWN_DIFFERENCES = 50

_target_option = click.option(
    "--target", metavar="TARGET", help="The wheel's target. [default: default_target, or the only one]"
)


def _chosen_wheel(farm: Farm, spec: str, target: str | None) -> WheelRecord:
    """The newest build of the newest release that matches, or the wheel whose filename `spec` is."""
    filename = spec.rpartition("/")[2] if spec.endswith(".whl") else None
    selection = Selection([Spec.parse(filename.partition("-")[0] if filename else spec)])
    chosen = farm.settings.target(target).name
    wheels = farm_wheels(farm.database, farm.settings.keep_deleted, selection)
    found = [each for each in wheels if filename in (None, each.filename)]
    targets = sorted({each.target for each in found})
    if target is None and len(targets) == 1:
        chosen = targets[0]
    if chosen not in targets:
        remedy = "`wheelfarm list` shows what it has. Upstream's own wheels are not among them."
        if targets:
            remedy = f"It has one for {', '.join(targets)}: give --target."
        raise FarmError(f"The farm has no wheel of {spec} for {chosen}", remedy)
    return max((each for each in found if each.target == chosen), key=_preference)


def _preference(wheel: WheelRecord) -> tuple[object, ...]:
    version = Version(wheel.version)
    return (
        wheel.withdrawal is None,
        not version.is_prerelease,
        version,
        not wheel.locks_only,
        wheel.build_number,
        not wheel.armv6_copy,
    )


@click.command("sbom")
@click.argument("spec", required=False)
@file_options()
@_target_option
def sbom_command(
    spec: str | None,
    files: tuple[Path, ...],
    extras: tuple[str, ...],
    groups: tuple[str, ...],
    target: str | None,
) -> None:
    """Print the software bill of materials of a wheel or an application, as CycloneDX JSON.

    SPEC means the newest build of the newest release that matches it. For any other wheel, give its filename
    as SPEC. With -r, one document has all of the file's wheels, and the libraries that they use.

    \b
    Examples:
      wheelfarm sbom cryptography==44.0.2 --target trixie-armv7l > cryptography.cdx.json
      wheelfarm sbom -r requirements.lock > application.cdx.json
    """
    if bool(spec) == bool(files):
        raise click.UsageError("Give either SPEC or -r FILE.")
    with current_farm() as farm:
        if spec:
            wheel = with_libraries(farm.database, farm.files, _chosen_wheel(farm, spec, target))
            say_json(sbom_of(wheel, farm.settings.targets.get(wheel.target)))
            return
        request = BuildRequest(
            "sbom", files=files, extras=extras, groups=groups, targets=(target,) if target else ()
        )
        installations = installations_of(farm, request)
    found, *others = installations.by_target
    if others:
        names = ", ".join(each.target.name for each in installations.by_target)
        raise UsageError(f"A document is for one system, and the application has {names}", "Give --target.")
    say_json(application_sbom(found.name, found.wheels, found.own_libraries, found.target))
    tell_all("Note", installations.notes)
    if unread := [wheel.name for wheel in found.wheels if wheel.is_unread]:
        tell(
            f"Note: The libraries of {one_line(', '.join(unread))} are unknown. Run `wheelfarm build` first."
        )
    fail_if_incomplete(installations.problems)


@click.command("provenance")
@click.argument("spec", required=False)
@click.option("--public-key", is_flag=True, help="Print the key that verifies this farm's provenance.")
@_target_option
def provenance_command(spec: str | None, public_key: bool, target: str | None) -> None:
    """Print a wheel's SLSA provenance, as a Sigstore bundle that the farm has signed.

    It names the source, the recipe, the build requirements, the Debian packages and the slave. SPEC is as for
    `sbom`. cosign verifies the bundle with the farm's public key.

    \b
    Examples:
      wheelfarm provenance cffi==1.17.1 > cffi.sigstore.json
      wheelfarm provenance --public-key > provenance.pub
    """
    if bool(spec) == public_key:
        raise click.UsageError("Give either SPEC or --public-key.")
    with current_farm() as farm:
        signer = farm_signer(farm.database, farm.settings.home)
        if not spec:
            click.echo(signer.public_key, nl=False)
            return
        wheel = _chosen_wheel(farm, spec, target)
        bundle = bundle_of(farm.database, farm.settings.home, wheel.id)
    if bundle is None:
        raise FarmError(
            f"{wheel.filename} was imported, so the farm can't say how it was built",
            "Ask whoever built it, or build its source here.",
        )
    click.echo(bundle, nl=False)


@click.command("reproduce")
@click.argument("spec")
@_target_option
def reproduce_command(spec: str, target: str | None) -> int:
    """Build a wheel again from its recorded inputs, and compare the two.

    The new build has the same source, recipe, repairs and build requirements, and is not published. The exit
    status is 0 when it has the same bytes. Otherwise the files that differ are named. SPEC is as for `sbom`.

    \b
    Example:
      wheelfarm reproduce cffi==1.17.1
    """
    with current_farm() as farm:
        wheel = _chosen_wheel(farm, spec, target)
        with Waiter(farm, [farm.settings.target(wheel.target)], expects_farm=False) as waiter:
            waiter.take_turn(lambda: True)
            found = reproduce(farm, wheel, waiter.wait)
    if not found.result.wheels:
        tell("\n".join(describe(found.result)))
        raise FarmError(f"{wheel.filename} could not be built again")
    verdict = "the same bytes" if found.is_same else "other bytes"
    say(f"{wheel.filename} on {wheel.target}: a new build has {verdict}.")
    for line in found.differences[:_SHOWN_DIFFERENCES]:
        say(f"  {one_line(line)}")
    if len(found.differences) > _SHOWN_DIFFERENCES:
        say(f"  and {len(found.differences) - _SHOWN_DIFFERENCES:,} more")
    for line in found.changed_inputs:
        say(f"  Changed since: {one_line(line)}.")
    return int(not found.is_same)
