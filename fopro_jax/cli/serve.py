"""`fopro serve`."""

import argparse
import contextlib
import ipaddress
import logging

from fopro_jax.cli.options import Commands, add_run

logger = logging.getLogger(__name__)


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "serve",
        help="name photos over HTTP",
        description="Answer POST /predict, whose body is an image, with JSON. Stop with Ctrl-C.",
    )
    add_run(parser)
    parser.add_argument("--port", type=int, default=0, metavar="N", help="default: a free one")
    parser.add_argument(
        "--host",
        type=ipaddress.IPv4Address,
        default="127.0.0.1",
        metavar="ADDRESS",
        help="where to listen (default: %(default)s); it asks for no password",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from PIL import Image

    from fopro_jax.app.predicting import create_app
    from fopro_jax.app.server import Server
    from fopro_jax.model.classifier import load

    classifier = load(args.run_folder)
    classifier.predict(Image.new("RGB", (64, 64)))  # So that no request waits for compiling.
    with Server(create_app(classifier, args.host), args.port, str(args.host)) as server:
        print(f"http://{args.host}:{server.port}", flush=True)
        logger.info("POST an image to /predict. Stop with Ctrl-C.")
        with contextlib.suppress(KeyboardInterrupt):
            server.wait()
