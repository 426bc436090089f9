"""`fopro train`."""

import argparse
from pathlib import Path
from typing import Any

from fopro_jax.cli.options import Commands, add_config, add_source, source


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "train",
        help="train a classifier and find the wrong files",
        description="Train a classifier for real photos. The same command again resumes.",
    )
    add_source(parser, "web", "scraped images, one folder per class", required=True)
    add_source(parser, "real", "trusted photos, one folder per class")
    add_source(parser, "test", "photos to score the finished model on")
    add_source(parser, "web-test", "web images to score it on too")
    parser.add_argument(
        "--shots", type=int, metavar="K", help="trusted photos to take per class (default: all)"
    )
    parser.add_argument("--workdir", required=True, metavar="RUN", help="where the run is written")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in --workdir")
    add_config(parser, "default")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from fopro_jax.config import load_config
    from fopro_jax.training.job import train

    metrics = train(
        source(args, "web"),
        source(args, "real"),
        source(args, "test"),
        web_test=source(args, "web-test"),
        shots=args.shots,
        workdir=args.workdir,
        config=load_config(args.config, args.overrides),
        overwrite=args.overwrite,
    )
    print_result(metrics, Path(args.workdir))


def print_result(metrics: dict[str, Any], run: Path) -> None:
    for name, title in (("test", "Test"), ("web_test", "Web test")):
        if f"{name}_accuracy" in metrics:
            accuracy, count = metrics[f"{name}_accuracy"], metrics[f"{name}_images"]
            print(f"{title} accuracy: {accuracy:.1%} on {count:,} images")
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in metrics["verdicts"].items())
    print(f"Web files: {counts}")
    for shot in metrics["doubted_shots"]:
        print(f"Check the trusted photo {shot['path']!r}: it looks like {shot['likeliest']!r}.")
    print(f"Verdicts: {run / 'labels.csv'}")
