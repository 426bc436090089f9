"""`fopro train`."""

import argparse
from pathlib import Path
from typing import Any

from fopro_jax.cli.options import (
    Commands,
    add_config,
    add_corrections,
    add_hosts,
    add_source,
    meet_hosts,
    source,
    training_config,
)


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
    add_corrections(parser)
    add_config(parser, "default")
    add_hosts(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    config = training_config(args)
    from fopro_jax.jobs.train import train

    meet_hosts(args)
    metrics = train(
        source(args, "web"),
        source(args, "real"),
        source(args, "test"),
        web_test=source(args, "web-test"),
        shots=args.shots,
        workdir=args.workdir,
        config=config,
        corrections=args.corrections,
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
    if metrics.get("corrections"):
        print(f"Corrections obeyed: {metrics['corrections']:,}")
    if (copies := metrics.get("copies")) and copies["groups"]:
        print(
            f"Copies: {copies['groups']:,} groups; {copies['leaked_web_images']:,} web files copy "
            f"a test image; {copies['held_out']:,} held out of training"
        )
        for shot in copies["leaked_shots"][:5]:
            print(f"The trusted photo {shot['path']!r} copies the test image {shot['leak']!r}.")
    print(f"Verdicts: {run / 'labels.csv'}")
    print(f"Report: {run / 'report.html'}")
