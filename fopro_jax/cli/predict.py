"""`fopro predict`."""

import argparse
import contextlib
import sys
from collections.abc import Iterator

from fopro_jax.cli.options import Commands, add_run
from fopro_jax.errors import FoproError
from fopro_jax.formats.class_folders import Place, check_apart, class_folders
from fopro_jax.formats.paths import check_unused

_NO_CLASS = "no class"  # The folder of unknown photos, where `unknown` is a class.


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "predict",
        help="name photos, as CSV",
        description="Name photos. A photo of no known class gets the label `unknown`, or an empty "
        "label if the model has a class of that name.",
    )
    add_run(parser)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="photos, or folders of them")
    parser.add_argument("--no-unknown", action="store_true", help="always name a class")
    parser.add_argument(
        "--top", type=int, metavar="K", help="add the K likeliest classes and their probabilities"
    )
    parser.add_argument(
        "--sort-into", metavar="DIR", help="also link the photos into new folders, one per class"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from fopro_jax.data.folders import find_images
    from fopro_jax.formats.name_maps import class_key
    from fopro_jax.formats.tables import write_csv
    from fopro_jax.model.classifier import load

    if args.top is not None and args.top < 1:
        raise FoproError(f"--top must be 1 or more, not {args.top}.")
    if target := args.sort_into and check_unused(args.sort_into):
        check_apart(target, args.paths)
    files, classifier = find_images(args.paths), load(args.run_folder)
    top, unknown = min(args.top or 0, len(classifier.class_names)), "unknown"
    if unknown in map(class_key, classifier.class_names) and not args.no_unknown:
        unknown = ""
        print("`unknown` is a class here. A photo of no class gets no label.", file=sys.stderr)

    def rows(place: Place) -> Iterator[list[object]]:
        skipped = 0
        for one in classifier.stream(files, unknown=not args.no_unknown, top=top or 1):
            if one.problem:
                skipped += 1
                print(f"Skipping {one.path}: {one.problem}.", file=sys.stderr)
            else:
                answers = [(one.label or unknown, one.confidence), *one.top[:top]]
                assert one.path
                place(one.label or unknown or _NO_CLASS, one.path.name, one.path.absolute())
                yield [one.path, *(cell for name, p in answers for cell in (name, round(p, 4)))]
        if skipped == len(files):
            raise FoproError("There was no readable image. Give photos, or folders of them.")

    ranks = [f"{column}_{rank + 1}" for rank in range(top) for column in ("class", "probability")]
    sys.stdout.reconfigure(newline="", encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    folders = class_folders(target, [*classifier.class_names, unknown or _NO_CLASS], link=True)
    with folders if target else contextlib.nullcontext(lambda *_: None) as place:
        write_csv(sys.stdout, ["path", "label", "confidence", *ranks], rows(place))
