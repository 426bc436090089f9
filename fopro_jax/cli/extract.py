"""`fopro extract`."""

import argparse

from fopro_jax.cli.options import Commands, add_config, add_source, source
from fopro_jax.errors import FoproError

_SPLITS = {"train": "base classes", "val": "validation classes", "test": "novel classes"}


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "extract",
        help="turn labelled images into a feature file for `fopro fewshot`",
        description="Encode labelled images with any encoder, or with a finished run's.",
    )
    parser.add_argument(
        "images",
        nargs="?",
        metavar="DIR",
        help="train/, val/ and test/ folders of class folders; or, all taken as novel classes, "
        "class folders, a list file, a CSV or tfds:NAME:SPLIT",
    )
    parser.add_argument("--output", required=True, metavar="FILE.npz")
    parser.add_argument("--run", dest="run_folder", metavar="RUN", help="use this run's encoder")
    parser.add_argument("--names", metavar="FILE", help="a map from class ids to names")
    for split, what in _SPLITS.items():
        add_source(parser, split, f"in place of DIR: the {what}")
    add_config(parser, "default")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from fopro_jax.config import load_config
    from fopro_jax.jobs.extract import extract_features

    splits = {split: source(args, split) for split in _SPLITS if getattr(args, split)}
    if bool(splits) == bool(args.images):
        raise FoproError("Give either DIR, or one or more of --train, --val and --test.")
    if args.run_folder and (args.overrides or args.config != "default"):
        raise FoproError("A run has its own encoder and views. Leave out --config or --run.")
    result = extract_features(
        splits or args.images,
        args.output,
        config=load_config(args.config, args.overrides),
        run=args.run_folder,
        names=args.names,
    )
    images, width = result.features.shape
    classes = {split: len(result.split(split).class_names) for split in _SPLITS}
    counts = ", ".join(f"{count:,} {split}" for split, count in classes.items() if count)
    print(f"{args.output}: {images:,} images, {width:,} features each; classes: {counts}")
