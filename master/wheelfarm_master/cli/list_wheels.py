"""`wheelfarm list`: the farm's wheels, or all those that use a library."""

from collections.abc import Sequence

import click
from packaging.version import Version

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.inventory import Library
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.text import counted, iso_time, one_line, size
from wheelfarm_master.audits.links import LinkSearch, search_links
from wheelfarm_master.audits.wheels import Selection, all_wheels, farm_wheels
from wheelfarm_master.cli.options import current_farm, json_option, target_option
from wheelfarm_master.cli.output import columns, say, say_json, tell
from wheelfarm_master.index.contents import WheelContents, WheelRecord


def _as_json(wheel: WheelContents, libraries: Sequence[Library]) -> dict[str, object]:
    stored = wheel if isinstance(wheel, WheelRecord) else None
    keys = ("name", "version", "target", "filename", "sha256", "runtime_packages", "private")
    return {key: to_json(getattr(wheel, key)) for key in keys} | {
        "size": stored.size if stored else None,
        "imported": stored is not None and stored.imported,
        "upstream": stored is None,
        "published": iso_time(stored.published_at) if stored else None,
        "withdrawn": to_json(wheel.withdrawal),
        "recorded": wheel.inventory is not None,
        "libraries": to_json(libraries),
    }


def _describe(library: Library) -> str:
    version = f" {library.version}" if library.version else ""
    return f"{library.linkage}: {library.package or library.name}{version}"


def _row(wheel: WheelContents, libraries: Sequence[Library]) -> list[str]:
    remarks = list(dict.fromkeys(map(_describe, libraries)))
    remarks += [f"withdrawn: {wheel.withdrawal}"] if wheel.withdrawal else []
    if isinstance(wheel, WheelRecord):
        facts = [size(wheel.size), wheel.published_at.date().isoformat()]
    else:
        facts = ["", "upstream's"]
    return [wheel.filename or f"{wheel.name} {wheel.version}", wheel.target, *facts, ", ".join(remarks)]


def _tell_blind_spots(search: LinkSearch) -> None:
    for count, noun, rest in (
        (search.opaque, "other wheel", "may have it linked statically: the farm has no record of the build."),
        (search.unexamined, "wheel", "of upstream's may use it: no slave has listed what they use."),
        (search.without_source, "other wheel", "may use it under a binary package's name: ask for that."),
        (search.lost, "wheel", "could not be read from the store. Run `wheelfarm check`."),
    ):
        if count:
            tell(f"{counted(count, noun)} {rest}")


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
    the device is enough. Upstream's wheels count too, once the farm has chosen them. A name that
    neither the farm nor apt knows gives exit status 1, since it may be misspelt.

    \b
    Examples:
      wheelfarm list numpy
      wheelfarm list --links libssl3
    """
    if links is not None and not links.strip():
        raise click.BadParameter("name a package, such as libssl3", param_hint="--links")
    package, search = (links or "").strip(), LinkSearch()
    selection = Selection(list(map(Spec.parse, specs)), targets)
    with current_farm() as farm:
        keep_deleted = farm.settings.keep_deleted
        if package:
            search = search_links(
                all_wheels(farm.database, farm.files, keep_deleted, selection, tell), package
            )
        else:
            search.found += ((wheel, []) for wheel in farm_wheels(farm.database, keep_deleted, selection))
    shown = [each for each in search.found if everything or each[0].withdrawal is None]
    shown.sort(key=lambda each: (each[0].name, Version(each[0].version), each[0].target))
    if as_json:
        say_json([_as_json(wheel, matching or wheel.libraries) for wheel, matching in shown])
    elif shown:
        say(columns([_row(wheel, matching) for wheel, matching in shown], right=[2]))
    elif not package:
        tell(f"No wheel on offer {'matches' if specs else 'yet'}.")
    elif search.is_known:
        tell(f"No wheel on offer is known to use {package}.")
    _tell_blind_spots(search)
    if package and len(search.found) > len(shown):
        tell(
            f"Devices may also have {counted(len(search.found) - len(shown), 'withdrawn wheel')}: see --all."
        )
    if not search.is_known:
        raise FarmError(
            f"Neither the farm nor apt knows a package or library named {one_line(package, 100)}",
            f"Did you mean {search.nearest}?" if search.nearest else "Check the spelling.",
        )
