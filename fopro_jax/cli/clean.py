"""`fopro clean`."""

import argparse
from pathlib import Path

from fopro_jax.cli.options import (
    Commands,
    add_run_options,
    add_source,
    run_options,
    source,
    training_config,
)
from fopro_jax.cli.results import print_result


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "clean",
        help="find the wrong files, without training a classifier",
        description="Give each web file a verdict. Your images are only read.",
    )
    parser.add_argument("web", metavar="DIR", help="class folders, or the folder of one class")
    parser.add_argument("--web-root", metavar="DIR", help="if DIR is a list: where its paths start")
    add_source(parser, "real", "trusted photos, one folder per class")
    add_run_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    config = training_config(args)
    from fopro_jax.jobs.train import clean

    metrics = clean(source(args, "web"), source(args, "real"), config=config, **run_options(args))
    print_result(metrics, Path(args.workdir))
