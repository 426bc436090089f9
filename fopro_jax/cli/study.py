"""`fopro study`."""

import argparse
from pathlib import Path

from fopro_jax.cli.options import (
    Commands,
    add_config,
    add_hosts,
    add_source,
    meet_hosts,
    source,
    training_config,
)


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "study",
        help="repeat one of the FoPro paper's studies on any data",
        description="Train many runs, print a table and draw a plot. The same command resumes.",
    )
    add = parser.add_argument
    add(
        "study",
        choices=("methods", "shots", "gap", "relation"),
        help="every method side by side; accuracy against K; the web-to-real gap against K; "
        "or cosine similarity in place of the relation module",
    )
    add_source(parser, "web", "web files, one folder per class", required=True)
    add_source(parser, "real", "trusted photos, of which each run draws K per class")
    add_source(parser, "test", "test photos, to score each model on", required=True)
    add_source(parser, "web-test", "other web files, to score it on too")
    add("--workdir", required=True, metavar="DIR", help="for the runs, STUDY.json and STUDY.png")
    add("--methods", nargs="+", default=(), metavar="NAME", help="in place of the study's own")
    add("--shots", nargs="+", default=(), type=int, metavar="K", help="in place of the study's own")
    add("--seeds", type=int, default=3, metavar="N", help="runs per row (default: %(default)s)")
    add("--overwrite", action="store_true", help="train this study's runs again")
    add_config(parser, "default")
    add_hosts(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    config = training_config(args)
    from fopro_jax.studies.fopro_study import format_table, run_study

    meet_hosts(args)
    workdir = Path(args.workdir).expanduser()
    rows = run_study(
        args.study,
        config,
        {
            name: source(args, name.replace("_", "-"))
            for name in ("web", "real", "test", "web_test")
        },
        workdir,
        methods=args.methods,
        shots=args.shots,
        seeds=args.seeds,
        overwrite=args.overwrite,
    )
    print(format_table(rows))
    print(f"\nPlot: {workdir / f'{args.study}.png'}")
