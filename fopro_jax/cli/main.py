"""The entry point. Commands import JAX only when they run, so `--help` is instant."""

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence

import fopro_jax
from fopro_jax.accelerators import allocate_as_needed
from fopro_jax.cache import cache_compilations
from fopro_jax.cli.full_disk import hide_echoes
from fopro_jax.errors import FoproError
from fopro_jax.formats.files import is_full_disk
from fopro_jax.interrupts import sigterm_as_interrupt

# Each module has `register(commands)`, which adds parsers whose default `run` takes the arguments.
COMMAND_MODULES = [
    "demo",
    "sample",
    "train",
    "clean",
    "review",
    "evaluate",
    "compare",
    "predict",
    "serve",
    "add_class",
    "edit",
    "export",
    "extract",
    "fewshot",
    "study",
    "import_torch",
]
_FULL_DISK = (
    "Writing failed: the disk is full. Make room for the output and for the cache, which "
    "XDG_CACHE_HOME can move, and run the same command again."
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fopro",
        description="Train a classifier for real photos from noisy web folders, find the wrong "
        "files, and learn new classes from one photo.",
    )
    parser.add_argument("--version", action="version", version=f"fopro {fopro_jax.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMAND_MODULES:
        importlib.import_module(f"fopro_jax.cli.{name}").register(commands)
    return parser


def split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes `--config.KEY=VALUE` and `--config.KEY VALUE` out of the arguments."""
    rest, overrides = [], {}
    words = iter(argv)
    for word in words:
        if word.startswith("--config."):
            key, equals, value = word.removeprefix("--config.").partition("=")
            overrides[key] = value if equals else next(words, "")
        else:
            rest.append(word)
    return rest, overrides


def main(argv: Sequence[str] | None = None) -> int:
    rest, overrides = split_overrides(sys.argv[1:] if argv is None else argv)
    parser = build_parser()
    args = parser.parse_args(rest)
    if overrides and "config" not in args:
        parser.error("this command takes no --config.KEY settings")
    args.overrides = overrides

    logger = logging.getLogger("fopro_jax")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with sigterm_as_interrupt():
            allocate_as_needed()
            cache_compilations()
            hide_echoes()
            args.run(args)
    except (FoproError, OSError) as error:
        is_full = isinstance(error, OSError) and is_full_disk(error)
        print(f"fopro: {_FULL_DISK if is_full else error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(f"fopro: {str(stop) or 'Stopped.'}", file=sys.stderr)
        return 130
    return 0
