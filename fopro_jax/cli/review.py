"""`fopro review`."""

import argparse
import contextlib
import logging
import os
import webbrowser

from fopro_jax.cli.options import Commands, add_run, add_source, source

logger = logging.getLogger(__name__)

_MOVABLE = {
    "web": "web files",
    "real": "trusted photos",
    "test": "test photos",
    "web-test": "web test files",
}


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "review",
        help="look through a run's files in the browser, and correct them",
        description="Start a private app on this machine. Each correction goes into the run's "
        "corrections.csv at once. Stop it with Ctrl-C.",
    )
    add_run(parser)
    add = parser.add_argument
    add("--port", type=int, default=0, metavar="N", help="on 127.0.0.1 (default: a free one)")
    add("--no-browser", action="store_true", help="only print the address")
    for name, what in _MOVABLE.items():
        add_source(parser, name, f"the run's {what}, if they have moved")
    add("--unlabelled", metavar="DIR", help="the run's unlabelled photos, if they have moved")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    import jax

    from fopro_jax.app.serving import open_review

    # The app stays open for hours and computes little, so it leaves the accelerator to other jobs.
    jax.config.update("jax_platforms", os.environ.get("JAX_PLATFORMS") or "cpu")
    moved = {name.replace("-", "_"): source(args, name) for name in _MOVABLE}
    with open_review(args.run_folder, port=args.port, unlabelled=args.unlabelled, **moved) as app:
        print(app.url, flush=True)
        logger.info("Each correction is saved at once. Stop with Ctrl-C.")
        with contextlib.suppress(KeyboardInterrupt):
            if not args.no_browser:
                webbrowser.open(app.url)
            app.wait()
