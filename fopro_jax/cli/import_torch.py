"""`fopro import-torch`."""

import argparse

from fopro_jax.cli.options import Commands, add_source, source


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "import-torch",
        help="make a run of a PyTorch checkpoint of FoPro or MoPro",
        description="Make a run that evaluates, predicts and warm-starts from a checkpoint of "
        "FoPro or MoPro. It takes the settings of the preset with the same encoder; change them "
        "with --config.KEY=VALUE. No code in the file is run.",
    )
    parser.add_argument("checkpoint", metavar="FILE", help="what torch.save wrote")
    parser.add_argument("--workdir", required=True, metavar="RUN", help="where the run is written")
    add_source(parser, "classes", "class folders that name the outputs (default: 0, 1, ...)")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in --workdir")
    parser.set_defaults(run=run, config=None)


def run(args: argparse.Namespace) -> None:
    from fopro_jax.jobs.import_torch import import_torch

    metrics = import_torch(
        args.checkpoint,
        args.workdir,
        classes=source(args, "classes"),
        overrides=args.overrides,
        overwrite=args.overwrite,
    )
    print(
        "Imported a {method} model, a {encoder} with {classes:,} classes".format_map(metrics),
        f"into {args.workdir}",
    )
