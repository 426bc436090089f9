"""The manual's links lead somewhere, and the commands, keys and files that it names exist."""

import ast
import re
import shlex
from pathlib import Path

import pytest

from fopro_jax.cli.main import build_parser, split_overrides
from fopro_jax.config import config_names, flatten, load_config
from fopro_jax.jobs.settings import plan_run

ROOT = Path(__file__).parents[1]
README, CHANGELOG = ROOT / "README.md", ROOT / "CHANGELOG.md"
MANUAL = [README, *sorted(ROOT.glob("docs/**/*.md"))]
CONFIGS = sorted(ROOT.glob("configs/[!_]*.py"))


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda x: x.relative_to(ROOT).as_posix())


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def code_spans(page):
    return re.findall(r"`([^`]+)`", prose(page))


def links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def keys_of(*names):
    return {key for name in names for key, _ in flatten(load_config(name).to_dict())}


def check_commands(text):
    """Returns how many there are. Those with a shell's variables are left out."""
    commands = re.findall(r"^fopro [^$\n]*$", text.replace("\\\n", ""), re.M)
    for command in commands:
        words, overrides = split_overrides(shlex.split(command, comments=True)[1:])
        args = build_parser().parse_args(words)
        if getattr(args, "config", None):
            config = load_config(args.config, overrides)
            if words[0] in ("train", "clean"):
                plan_run(config)  # It refuses a key that would do nothing.
    return len(commands)


@pytest.fixture(scope="module")
def options():
    """By command."""
    (commands,) = (one.choices for one in build_parser()._actions if one.choices)
    return {name: set(parser._option_string_actions) for name, parser in commands.items()}


@pytest.fixture(scope="module")
def keys():
    """Of every shipped config, with their sections."""
    leaves = keys_of(*config_names())
    return leaves | {key.rpartition(".")[0] for key in leaves if "." in key}


@each([*MANUAL, CHANGELOG])
def test_links_and_commands(page):
    for target, anchor in links(page):
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{target}#{anchor}"
    check_commands(page.read_text("utf-8"))


@each([*MANUAL, CHANGELOG])
def test_the_commands_and_options_in_a_sentence_exist(page, options):
    every = set().union(*options.values(), {"--shm-size", "--signal"})  # Docker's and Slurm's.
    every.update(build_parser()._option_string_actions)
    for file in ROOT.glob("benchmarks/*.py"):
        every.update(re.findall(r'"(--[\w-]+)"', file.read_text("utf-8")))
    for span in code_spans(page):
        named = set(re.findall(r"(?<!\S)--[\w-]+(?![\w.-])", span))
        if command := re.match(r"fopro ([a-z-]+)", span):
            assert command[1] in options and named <= options[command[1]], span
        elif span.startswith("--"):
            assert named <= every, span


@each([*MANUAL, CHANGELOG])
def test_config_keys_and_names_exist(page, keys):
    text = page.read_text("utf-8")
    named = set(re.findall(r"--config\.([a-z_.]*[a-z])", text))
    if page != CHANGELOG:  # It also names the keys that are gone.
        sections = {key.partition(".")[0] for key in keys if "." in key}
        dotted = (re.fullmatch(r"((\w+)\.[a-z_.]+)(=.*)?", span) for span in code_spans(page))
        named |= {one[1] for one in dotted if one and one[2] in sections}
    assert {key for key in named - keys if not key.endswith((".py", ".csv", ".npz"))} == set()
    assert set(re.findall(r"--config ([a-z]\w*)", text)) <= set(config_names())


@each(MANUAL)
def test_source_files_exist(page):
    for file in re.findall(r"(?<![\w/.])(\w+/[\w/]+\.py)", page.read_text("utf-8")):
        assert (ROOT / file).exists() or (ROOT / "fopro_jax" / file).exists(), file


def test_the_reference_names_every_command_and_top_level_key(options):
    commands = code_spans(ROOT / "docs/reference/api.md")
    assert {f"fopro {name}" for name in options} <= set(commands)
    named = {span.partition(".")[0] for span in code_spans(ROOT / "docs/reference/configs.md")}
    assert {key.partition(".")[0] for key in keys_of("default")} <= named


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in MANUAL[1:]} <= {target for target, _ in links(README)}


def test_the_pages_that_the_code_mentions_exist():
    patterns = "fopro_jax/**/*.py", "configs/*.py", "benchmarks/**/*.py", "notebooks/*.ipynb"
    for file in (file for pattern in patterns for file in ROOT.glob(pattern)):
        for page in re.findall(r"docs/[\w/-]+\.md", file.read_text("utf-8")):
            assert (ROOT / page).exists(), f"{file}: {page}"


@pytest.mark.parametrize("file", CONFIGS, ids=lambda file: file.stem)
def test_a_config_begins_with_its_command_and_its_result(file):
    header = ast.get_docstring(ast.parse(file.read_text("utf-8")))
    assert check_commands(header)
    assert "Measured" in header or "no measured result" in header
