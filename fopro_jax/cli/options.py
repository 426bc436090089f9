"""Arguments that several commands share."""

import argparse
from typing import Any, TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_config(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--config",
        default=default,
        metavar="NAME|FILE",
        help="a shipped config or a .py file (default: %(default)s); "
        "change single keys with --config.KEY=VALUE",
    )


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_folder", metavar="RUN", help="the --workdir of a finished run")


def add_source(
    parser: argparse.ArgumentParser, name: str, what: str, required: bool = False
) -> None:
    """--NAME, and --NAME-root for a list whose images lie elsewhere."""
    parser.add_argument(
        f"--{name}",
        required=required,
        metavar="DIR",
        help=f"{what}; or a list file, a CSV or tfds:NAME:SPLIT",
    )
    parser.add_argument(
        f"--{name}-root", metavar="DIR", help="where that list's paths start, or TFDS's data folder"
    )


def source(args: argparse.Namespace, name: str) -> Any:
    """What `add_source`'s two arguments name, or None."""
    from fopro_jax.training.sets import Located

    spec, root = (getattr(args, key.replace("-", "_")) for key in (name, f"{name}-root"))
    return spec if root is None or spec is None else Located(spec, root)
