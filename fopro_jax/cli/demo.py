"""`fopro demo`."""

import argparse
from pathlib import Path

from fopro_jax.cli.options import Commands, add_config, add_corrections, training_config


def register(commands: Commands) -> None:
    parser = commands.add_parser("demo", help="the whole job on digits, offline")
    parser.add_argument(
        "--workdir",
        default="demo_run",
        metavar="RUN",
        help="FoPro's run folder (default: demo_run)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the run in --workdir")
    add_corrections(parser)
    add_config(parser, "demo")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    config = training_config(args)
    from fopro_jax.studies.demo import SHOTS, run_demo

    workdir = Path(args.workdir).expanduser()
    results = run_demo(workdir, config, args.overwrite, args.corrections)
    print(f"Web: printed digits, a third wrong. Trusted: {SHOTS} handwritten per class.\n")
    titles = ("Accuracy on handwriting", "Wrong files found", "Right files flagged")
    print("{:16}{:>24}{:>20}{:>22}".format("", *titles))
    for name, result in results.items():
        figures = (result[key] for key in ("test_accuracy", "recall", "clean_flagged"))
        print("{:16}{:>24.1%}{:>20.1%}{:>22.1%}".format(name, *figures))
    print(f"\nVerdicts: {workdir / 'labels.csv'}")
    print(f"Report: {workdir / 'report.html'}")
