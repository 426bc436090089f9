"""`fopro train`."""

import argparse
from pathlib import Path

from fopro_jax.cli.options import (
    Commands,
    add_hosts,
    add_run_options,
    add_source,
    meet_hosts,
    run_options,
    source,
    training_config,
)
from fopro_jax.cli.results import print_result


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "train",
        help="train a classifier and find the wrong files",
        description="Train a classifier for real photos, from any of --web, --real and --names. "
        "The same command again resumes, or updates a run whose folders have changed.",
    )
    add_source(parser, "web", "web files: the scrape, one folder per class")
    add_source(parser, "real", "trusted photos, one folder per class")
    add_source(parser, "test", "test photos, to score the finished model on")
    add_source(parser, "web-test", "other web files, to score it on too")
    add = parser.add_argument
    add("--unlabelled", action="append", metavar="DIR", help="unlabelled photos; may be repeated")
    add("--teacher", metavar="RUN", help="for --config mobile: a fine-tuned run that teaches too")
    add_run_options(parser)
    add_hosts(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    if args.teacher is not None:
        args.overrides["student.teacher"] = args.teacher
    config = training_config(args)
    from fopro_jax.jobs.train import train

    meet_hosts(args)
    metrics = train(
        source(args, "web"),
        source(args, "real"),
        source(args, "test"),
        web_test=source(args, "web-test"),
        unlabelled=args.unlabelled,
        config=config,
        **run_options(args),
    )
    print_result(metrics, Path(args.workdir))
