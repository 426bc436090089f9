"""`fopro sample`."""

import argparse

from fopro_jax.cli.options import Commands


def register(commands: Commands) -> None:
    parser = commands.add_parser("sample", help="draw a tiny scrape to try the other commands on")
    parser.add_argument("folder", metavar="DIR", help="a new folder")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from fopro_jax.studies.samples import write_sample

    print(f"Wrote web/, real/, test/, new/, field/ and truth.csv in {write_sample(args.folder)}.")
