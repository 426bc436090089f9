"""`fopro evaluate`."""

import argparse
import json

from fopro_jax.cli.options import Commands, add_run, add_source, source
from fopro_jax.cli.results import describe_accuracy


def register(commands: Commands) -> None:
    parser = commands.add_parser("evaluate", help="score a trained run on labelled photos")
    add_run(parser)
    add_source(parser, "test", "test photos, one folder per class", required=True)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from fopro_jax.model.classifier import load

    result = load(args.run_folder).evaluate(source(args, "test"))
    if args.json:
        print(json.dumps(result))
        return
    print(f"Accuracy: {describe_accuracy(result)}")
    if "top5_accuracy" in result:
        print(f"Top-5 accuracy: {result['top5_accuracy']:.1%}")
