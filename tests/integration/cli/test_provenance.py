"""`wheelfarm provenance`, and the same bundles on the index and in the export."""

import base64
import json

import pytest
from sqlalchemy import update

from tests.support.commands import wait_for, wheelfarm
from tests.support.cosign import is_verified
from tests.support.records import Records
from tests.support.site import publish, serving
from tests.support.threads import in_background
from wheelfarm_common.model.builds import BuildReport, WheelFile
from wheelfarm_common.model.inventory import Inventory
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import State
from wheelfarm_master.db.tables import wheels
from wheelfarm_master.index import provenance
from wheelfarm_master.index.export import write_export
from wheelfarm_master.runtime.live_signing import keep_wheels_signed

FILENAME = "sample-1.0-py3-none-any.whl"


@pytest.fixture
def wheel(farm):
    """The stored file of a wheel that counts as built."""
    stored, records = publish(farm), Records(farm)
    recipe = Recipe(debian_packages=("libfrob-dev",), environment={"LICENCE": "open sesame"})
    inventory = Inventory(
        "sample-1.0.tar.gz",
        "a" * 64,
        {"fix.patch": "b" * 64},
        debian_packages={"g++": "4:12"},
        recipe=recipe,
        image_digest=f"sha256:{'c' * 64}",
    )
    made = (WheelFile(FILENAME, stored.name, 1),)
    report = BuildReport(State.BUILT, made, build_requirements=("Cython==3.0",), inventory=inventory)
    records.execute(update(wheels).values(attempt_id=records.build("sample", report=report)[1]))
    return stored


def test_cosign_verifies_the_exported_provenance_offline(environment, farm, wheel, tmp_path):
    write_export(farm, export := tmp_path / "export")
    exported, key = export / "files" / wheel.name / FILENAME, export / "provenance.pub"
    bundle = exported.with_name(f"{FILENAME}.sigstore.json")
    assert is_verified(exported, bundle, key)
    assert not is_verified(publish(farm, "other"), bundle, key)
    assert wheelfarm(environment, "provenance", "sample").stdout == bundle.read_text()
    assert wheelfarm(environment, "provenance", "--public-key").stdout == key.read_text()
    assert "imported" in wheelfarm(environment, "provenance", "other", status=1).stderr

    statement = base64.b64decode(json.loads(bundle.read_text())["dsseEnvelope"]["payload"])
    build = json.loads(statement)["predicate"]["buildDefinition"]
    assert build["resolvedDependencies"] == [
        {"name": "sample-1.0.tar.gz", "digest": {"sha256": "a" * 64}},
        {"name": "fix.patch", "digest": {"sha256": "b" * 64}},
        {"name": "image", "digest": {"sha256": "c" * 64}},
        {"uri": "pkg:pypi/cython@3.0"},
        {"uri": "pkg:deb/debian/g%2B%2B@4:12"},
    ]
    recipe = build["externalParameters"]["recipe"]
    assert (recipe["debian_packages"], recipe["environment"]["names"]) == (["libfrob-dev"], ["LICENCE"])
    assert build["internalParameters"] == {"slave": "pi-1"}
    assert b"sesame" not in statement

    # With a new key, the old bundle no longer verifies, and the farm signs again.
    (farm.settings.home / "keys/master.key").unlink()
    old = bundle.rename(tmp_path / "old.json")
    write_export(farm, export)
    assert (is_verified(exported, old, key), is_verified(exported, bundle, key)) == (False, True)

    Records(farm).project("sample", status="quarantined")
    write_export(farm, export)
    assert not bundle.exists()


def test_the_master_signs_for_a_web_process_that_may_not_read_the_key(farm, wheel, monkeypatch):
    def forbidden(_home):
        raise PermissionError

    link = f"files/{wheel.name}/{FILENAME}.sigstore.json"
    with serving(farm) as site:
        assert f'/{link}"' in site.get("project/sample/").text
        with monkeypatch.context() as patch:
            patch.setattr(provenance, "master_keys", forbidden)
            assert site.get(link).status_code == 503
        with in_background(keep_wheels_signed, farm):
            wait_for(lambda: Records(farm).execute(wheels.select().where(wheels.c.provenance.is_not(None))))
        monkeypatch.setattr(provenance, "master_keys", forbidden)
        assert "dsseEnvelope" in site.get(link).json()
        assert site.get("provenance.pub").text.startswith("-----BEGIN PUBLIC KEY-----")
        Records(farm).project("sample", status="quarantined")
        assert site.get(link).status_code == 404
