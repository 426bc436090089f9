"""`fopro add-class`."""

import argparse

from fopro_jax.cli.options import Commands, add_run


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "add-class", help="teach a model a class from its name or a few photos, without training"
    )
    add_run(parser)
    parser.add_argument("name", metavar="NAME", help="a new class, or a known one to add photos to")
    parser.add_argument("paths", nargs="*", metavar="PATH", help="its photos, or folders of them")
    parser.add_argument("--output", required=True, metavar="RUN2", help="a new folder")
    parser.add_argument(
        "--photos-only", action="store_true", help="ignore what NAME means, and download nothing"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from fopro_jax.formats.paths import check_unused
    from fopro_jax.model.classifier import load

    output = check_unused(args.output)
    larger = load(args.run_folder).add_class(args.name, args.paths, use_name=not args.photos_only)
    larger.save(output)
    print(f"{output} knows {len(larger.class_names):,} classes, {args.name!r} among them.")
