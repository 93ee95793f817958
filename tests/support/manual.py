"""The commands that the manual prints, so that tests run those very lines."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs" / "how-to"


def commands_in(page, *headings):
    """The first shell block after these headings, each of which is looked for after the one before."""
    text = (DOCS / page).read_text()
    for heading in headings:
        text = text[re.search(rf"^#+ {re.escape(heading)}$", text, re.MULTILINE).end() :]
    return re.search(r"```sh\n(.*?)```", text, re.DOTALL)[1]
