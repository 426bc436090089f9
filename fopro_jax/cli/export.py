"""`fopro export`."""

import argparse
from pathlib import Path

from fopro_jax.cli.options import Commands, add_run, add_source, source
from fopro_jax.errors import FoproError


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "export",
        help="write the cleaned images, or the model, for use elsewhere",
        description="Write one new file or folder. Nothing that exists is replaced.",
    )
    add_run(parser)
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--list", metavar="FILE", help="the cleaned images, as a CSV of path and label")
    add("--links", metavar="DIR", help="the cleaned images, as class folders of symbolic links")
    add("--copies", metavar="DIR", help="the cleaned images, as class folders of copies")
    add("--model", metavar="FILE", help="the model, as FILE.onnx, or as FILE.jax for jax.export")
    add("--page", metavar="DIR", help="a static page that classifies the camera, or a photo")
    add = parser.add_argument
    add("--photos", action="store_true", help="with the trusted and the labelled field photos")
    add("--size", help="of an ONNX model: full, or small for under 50 MB")
    add("--runtime", metavar="FILE", help="for --page: onnxruntime-web's .tgz, if you have no npm")
    add_source(parser, "web", "the run's web files, if they have moved")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from fopro_jax.model.classifier import load

    if args.photos and (args.page or args.model):
        raise FoproError("--photos is for the cleaned images. Leave it out.")
    if args.page is not None:
        load(args.run_folder).export_page(args.page, size=args.size, runtime=args.runtime)
        print(f"Open {Path(args.page, 'index.html')}, or put the folder on a web server.")
        return
    if args.runtime is not None:
        raise FoproError("--runtime is for --page. Leave it out.")
    if args.model is not None:
        load(args.run_folder).export(args.model, size=args.size or "full")
        print(f"Wrote {args.model} ({Path(args.model).expanduser().stat().st_size / 1e6:.1f} MB).")
        return
    if args.size is not None:
        raise FoproError("--size is for --model FILE.onnx and --page. Leave it out.")
    from fopro_jax.jobs.export_cleaned import FORMS, export_cleaned

    form = next(form for form in FORMS if getattr(args, form) is not None)
    output = getattr(args, form)
    count = export_cleaned(
        args.run_folder, output, form=form, web=source(args, "web"), photos=args.photos
    )
    print(f"Wrote {count:,} images to {output}.")
