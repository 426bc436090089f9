"""Arguments that several commands share."""

import argparse
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_config(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--config",
        default=default,
        metavar="NAME|FILE",
        help="a shipped config or a .py file (default: %(default)s); "
        "change single keys with --config.KEY=VALUE",
    )
