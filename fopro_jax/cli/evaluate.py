"""`fopro evaluate`."""

import argparse
import json
from pathlib import Path

from fopro_jax.cli.options import Commands, add_source, source
from fopro_jax.cli.results import describe_accuracy


def register(commands: Commands) -> None:
    parser = commands.add_parser("evaluate", help="score a trained run on labelled photos")
    parser.add_argument("run_folder", metavar="RUN", help="a finished run, or its exported .onnx")
    add_source(parser, "test", "test photos, one folder per class", required=True)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from fopro_jax.model.classifier import load
    from fopro_jax.model.export import needing_onnx

    path, test = Path(args.run_folder).expanduser(), source(args, "test")
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        with needing_onnx():
            from fopro_jax.model.to_onnx.scoring import evaluate_file
        result = evaluate_file(path, test)
    else:
        result = load(path).evaluate(test)
    if args.json:
        print(json.dumps(result))
        return
    print(f"Accuracy: {describe_accuracy(result)}")
    print(f"`predict` would call {result['unknown']:,} of them unknown.")
    if "top5_accuracy" in result:
        print(f"Top-5 accuracy: {result['top5_accuracy']:.1%}")
