"""`fopro predict`."""

import argparse
import sys
from collections.abc import Iterator

from fopro_jax.cli.options import Commands, add_run


def register(commands: Commands) -> None:
    parser = commands.add_parser("predict", help="name photos, as CSV")
    add_run(parser)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="photos, or folders of them")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from fopro_jax.classifier import load
    from fopro_jax.data.sources import find_images
    from fopro_jax.data.tables import write_csv

    files, classifier = find_images(args.paths), load(args.run_folder)

    def rows() -> Iterator[tuple[object, ...]]:
        for file, prediction in zip(files, classifier.predict(files), strict=True):
            if prediction.problem:
                print(f"Skipping {file}: {prediction.problem}.", file=sys.stderr)
            else:
                yield file, prediction.label, round(prediction.confidence, 4)

    sys.stdout.reconfigure(newline="", encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    write_csv(sys.stdout, ("path", "label", "confidence"), rows())
