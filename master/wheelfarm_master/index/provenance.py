"""Each built wheel's SLSA provenance. It is signed once and stored, so the web process needs no key."""

import hashlib
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packageurl import PackageURL
from sqlalchemy import Connection, Engine, Row, bindparam, select, update

from wheelfarm_common.model.builds import BuildReport
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.text import iso_time
from wheelfarm_master.config.recipe_files import WrittenRecipe
from wheelfarm_master.db.state import read_state, write_state
from wheelfarm_master.db.tables import attempts, projects, releases, wheels
from wheelfarm_master.index.signing import Signer
from wheelfarm_master.index.withdrawals import WHEELS, is_offered
from wheelfarm_master.queue.slaves import master_keys

BUNDLE_SUFFIX = ".sigstore.json"
PUBLIC_KEY_FILE = "provenance.pub"

_STATE_KEY = "provenance_key"
_BATCH = 200

_BUILT = select(
    *wheels.c["id", "target", "filename", "sha256", "untagged_sha256", "attempt_id"],
    projects.c.name,
    releases.c.version,
    *attempts.c["slave", "started_at", "finished_at", "report"],
).select_from(WHEELS.join(attempts, attempts.c.id == wheels.c.attempt_id))


def _statement(wheel: Row[*tuple[Any, ...]], builder: str) -> dict[str, Any]:
    """`wheel` is a row of `_BUILT`."""
    report = from_json(BuildReport, wheel.report) if wheel.report else None
    parameters: dict[str, object] = {"project": wheel.name, "version": wheel.version, "target": wheel.target}
    if report and report.inventory and report.inventory.recipe is not None:
        parameters["recipe"] = _public_recipe(report.inventory.recipe)
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": wheel.filename, "digest": {"sha256": wheel.sha256}}],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:wheelfarm:pip-wheel:1",
                "externalParameters": parameters,
                "internalParameters": {"slave": wheel.slave},
                "resolvedDependencies": list(_dependencies(report)) if report else [],
            },
            "runDetails": {
                "builder": {"id": builder},
                "metadata": {
                    "invocationId": str(wheel.attempt_id),
                    "startedOn": iso_time(wheel.started_at),
                    "finishedOn": iso_time(wheel.finished_at),
                },
                "byproducts": [{"name": "untagged wheel", "digest": {"sha256": wheel.untagged_sha256}}],
            },
        },
    }


def _public_recipe(recipe: Recipe) -> dict[str, object]:
    """A variable may hold a licence key, so only a hash of them all stands for their values."""
    stated = WrittenRecipe(recipe).keys
    if recipe.environment:
        digest = hashlib.sha256(json.dumps(recipe.environment, sort_keys=True).encode()).hexdigest()
        stated["environment"] = {"names": sorted(recipe.environment), "sha256": digest}
    return stated


def _dependencies(report: BuildReport) -> Iterator[dict[str, object]]:
    """The source comes first."""
    debian_packages = dict(each.partition("=")[::2] for each in report.debian_packages)
    if inventory := report.inventory:
        debian_packages |= inventory.debian_packages
        for name, sha256 in [
            (inventory.source_filename, inventory.source_sha256),
            *inventory.patches.items(),
        ]:
            yield {"name": name, "digest": {"sha256": sha256}}
        if inventory.image_digest:
            yield {"name": "image", "digest": {"sha256": inventory.image_digest.removeprefix("sha256:")}}
        for crate in inventory.crates:
            name, _, version = crate.partition("@")
            yield {"uri": PackageURL("cargo", None, name, version).to_string()}
    for requirement in report.build_requirements:
        name, _, version = requirement.partition("==")
        yield {"uri": PackageURL("pypi", None, name, version).to_string()}
    for name, version in sorted(debian_packages.items()):
        yield {"uri": PackageURL("deb", "debian", name, version).to_string()}


def farm_signer(database: Engine, home: Path) -> Signer:
    """When the master has a new key, all that the old one signed is to be signed again."""
    signer = Signer(master_keys(home).secret)
    with database.begin() as connection:
        if read_state(connection, _STATE_KEY) != signer.public_key:
            connection.execute(update(wheels).where(wheels.c.provenance.is_not(None)).values(provenance=None))
            write_state(connection, _STATE_KEY, signer.public_key)
    return signer


def public_key(database: Engine, home: Path) -> str:
    with database.connect() as connection:
        known: str | None = read_state(connection, _STATE_KEY)
    return known or farm_signer(database, home).public_key


def _sign(connection: Connection, signer: Signer, rows: Sequence[Row[*tuple[Any, ...]]]) -> None:
    builder = f"urn:wheelfarm:farm:{signer.fingerprint.hex()}"
    signed = [
        {"wheel": row.id, "bundle": zlib.compress(signer.bundle(_statement(row, builder)))} for row in rows
    ]
    unsigned = update(wheels).where(wheels.c.id == bindparam("wheel"), wheels.c.provenance.is_(None))
    connection.execute(unsigned.values(provenance=bindparam("bundle")), signed)


def sign_some(database: Engine, signer: Signer) -> bool:
    """Sign a batch of the wheels that lack provenance. False when there is none."""
    unsigned = _BUILT.where(wheels.c.provenance.is_(None), wheels.c.attempt_id.is_not(None)).limit(_BATCH)
    with database.begin() as connection:
        # It locks no project, so it must never wait for a wheel.
        rows = connection.execute(unsigned.with_for_update(of=wheels, key_share=True, skip_locked=True)).all()
        if rows:
            _sign(connection, signer, rows)
    return bool(rows)


def offered_wheel_id(connection: Connection, sha256: str, filename: str, keep_deleted: bool) -> int | None:
    """Of targets that share a file, the first to have built it vouches for the file's URL."""
    query = select(wheels.c.id).select_from(WHEELS).where(is_offered(keep_deleted))
    query = query.where(wheels.c.sha256 == sha256, wheels.c.filename == filename)
    first: int | None = connection.scalar(query.order_by(wheels.c.attempt_id.nulls_last()).limit(1))
    return first


def bundle_of(database: Engine, home: Path, wheel_id: int) -> bytes | None:
    """None for an imported wheel. It raises OSError if it has to sign, and may not read the master's key."""
    stored = select(*wheels.c["attempt_id", "provenance"]).where(wheels.c.id == wheel_id)
    with database.connect() as connection:
        attempt, bundle = connection.execute(stored).one()
    if attempt is None:
        return None
    if bundle is None:
        signer = farm_signer(database, home)
        with database.begin() as connection:
            _sign(connection, signer, connection.execute(_BUILT.where(wheels.c.id == wheel_id)).all())
            bundle = connection.execute(stored).one().provenance
    return zlib.decompress(bundle)
