"""The manual's links lead somewhere, and its commands are ones that `fopro` takes."""

import ast
import re
import shlex
from pathlib import Path

import pytest

from fopro_jax.cli.main import build_parser, split_overrides
from fopro_jax.config import load_config

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
CONFIGS = sorted(ROOT.glob("configs/[!_]*.py"))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def check_commands(text):
    """Returns how many there are. Those with a shell's variables are left out."""
    commands = re.findall(r"^fopro [^$\n]*$", text.replace("\\\n", ""), re.M)
    for command in commands:
        words, overrides = split_overrides(shlex.split(command, comments=True)[1:])
        args = build_parser().parse_args(words)
        if getattr(args, "config", None):
            load_config(args.config, overrides)
    return len(commands)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands(page):
    text = page.read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    check_commands(text)


@pytest.mark.parametrize("file", CONFIGS, ids=lambda file: file.stem)
def test_a_config_begins_with_its_command_and_its_result(file):
    header = ast.get_docstring(ast.parse(file.read_text("utf-8")))
    assert check_commands(header)
    assert "Measured" in header or "no measured result" in header
