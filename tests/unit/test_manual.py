"""The manual says what the code does."""

import dataclasses
import importlib.util
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.reference import PAGE, help_of
from wheelfarm_common.protocol import messages
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_master.cli.main import COMMANDS
from wheelfarm_master.config import recipe_files
from wheelfarm_master.config.loading import PARSERS, load_settings

PROJECT = Path(__file__).parents[2]
PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted(PROJECT.glob("docs/**/*.md"))]


def tables(page):
    """Each table of a reference page, as the other cells by the name in the first."""
    blocks = (PROJECT / "docs/reference" / page).read_text().split("\n\n")
    found = [dict(re.findall(r"^\| `([\w-]+)` \|(.*)", block, re.MULTILINE)) for block in blocks]
    return [table for table in found if table]


def test_the_command_reference_is_the_commands_own_help():
    # In a process of its own, since a command keeps the help option of the first context that ran it.
    program = "from tests.support.reference import reference; print(reference(), end='')"
    current = subprocess.check_output([sys.executable, "-c", program], cwd=PROJECT, text=True)
    assert PAGE.read_text() == current, "renew it with: python -m tests.support.reference"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_commands_help_has_an_example(name):
    assert f"wheelfarm {name}" in help_of(name).partition("Example")[2]


def test_every_setting_is_listed_with_its_default(tmp_path):
    farm, slave = tables("settings.md")
    assert set(farm) == set(PARSERS)
    assert list(slave) == [field.name for field in dataclasses.fields(SlaveConfig)]
    defaults = load_settings({"WHEELFARM_HOME": str(tmp_path)})
    for key, cells in farm.items():
        if stated := re.match(r" `([^~`]+)` \|", cells):
            assert PARSERS[key](stated[1]) == getattr(defaults, key), key


def test_every_key_of_a_recipe_is_listed():
    assert set(tables("recipes.md")[0]) == set(recipe_files.KEYS)


def test_every_message_is_listed_with_its_keys():
    for table, kinds in zip(
        tables("protocol.md")[:2], (messages.SLAVE_MESSAGES, messages.MASTER_MESSAGES), strict=True
    ):
        listed = {name: set(re.findall(r"\w+", cells.partition("|")[0])) for name, cells in table.items()}
        assert listed == {name: set(kind.__dataclass_fields__) for name, kind in kinds.items()}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_its_heading(page):
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        assert not heading or heading in anchors(linked), f"{path}#{heading}"


def test_the_readme_links_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(PROJECT)})" not in readme] == []


def test_the_functions_on_a_jobs_path_exist():
    text = (PROJECT / "docs/explanation/architecture.md").read_text()
    names = re.findall(r"`([\w.]+\.\w+)`", text.partition("## One job")[2].partition("\n## ")[0])
    assert len(names) > 10
    for name in names:
        part = next(
            part
            for part in ("wheelfarm_master", "wheelfarm_slave", "wheelfarm_common")
            if importlib.util.find_spec(f"{part}.{name.partition('.')[0]}")
        )
        assert callable(pkgutil.resolve_name(f"{part}.{name}"))
