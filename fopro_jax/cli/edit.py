"""`fopro edit`."""

import argparse

from fopro_jax.cli.options import Commands, add_run
from fopro_jax.errors import FoproError


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "edit", help="remove or merge a model's classes, or set how strict `unknown` is"
    )
    add_run(parser)
    add = parser.add_argument
    add(
        "--remove", nargs="+", action="extend", default=[], metavar="NAME", help="classes to remove"
    )
    add("--merge", nargs="+", metavar="NAME", help="classes to call by one name")
    add("--into", metavar="NAME", help="that name (default: the first of them)")
    add(
        "--strictness",
        type=float,
        metavar="SHARE",
        help="the share of known photos that may be called unknown (at first 0.05)",
    )
    add("--output", required=True, metavar="RUN2", help="a new folder")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from fopro_jax.formats.paths import check_unused
    from fopro_jax.model.classifier import load

    if not (args.remove or args.merge or args.strictness is not None):
        raise FoproError("Say what to change: --remove, --merge or --strictness.")
    if args.into and not args.merge:
        raise FoproError("--into needs --merge, the classes that get that name.")
    output, classifier = check_unused(args.output), load(args.run_folder)
    for name in args.remove:
        classifier = classifier.remove_class(name)
    if args.merge:
        classifier = classifier.merge_classes(args.merge, args.into or args.merge[0])
    if args.strictness is not None:
        classifier = classifier.with_strictness(args.strictness)
    classifier.save(output)
    print(f"{output} knows {len(classifier.class_names):,} classes.")
