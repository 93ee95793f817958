"""Writes the command reference from the commands' own help: python -m tests.support.reference"""

import argparse
from pathlib import Path

import click

from wheelfarm_master.cli.main import SECTIONS, wheelfarm
from wheelfarm_slave.main import parser

PAGE = Path(__file__).parents[2] / "docs/reference/commands.md"
MARK = "<!-- The rest is the commands' own help. Renew it with: python -m tests.support.reference -->\n"


def help_of(name):
    root = click.Context(wheelfarm, info_name="wheelfarm", terminal_width=100, **wheelfarm.context_settings)
    command = wheelfarm.get_command(root, name)
    return command.get_help(click.Context(command, root, info_name=name))


def slave_help():
    slave = parser()
    slave.formatter_class = lambda prog: argparse.HelpFormatter(prog, width=100)
    return slave.format_help().rstrip()


def reference():
    parts = [PAGE.read_text().partition(MARK)[0] + MARK]
    for title, commands in SECTIONS.items():
        parts.append(f"## {title}\n")
        parts += [f"### {name}\n\n```\n{help_of(name)}\n```\n" for name in commands]
    return "\n".join([*parts, f"## wheelfarm-slave\n\n```\n{slave_help()}\n```\n"])


if __name__ == "__main__":
    PAGE.write_text(reference())
