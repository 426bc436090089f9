"""`fopro compare`."""

import argparse
import json

from fopro_jax.cli.options import Commands, add_source, source


def register(commands: Commands) -> None:
    parser = commands.add_parser("compare", help="say whether one run is better than another")
    parser.add_argument("before", metavar="RUN", help="the earlier run")
    parser.add_argument("after", metavar="RUN2", help="the later run")
    add_source(parser, "test", "test photos, one folder per class (default: the runs' own)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from fopro_jax.jobs.comparing import compare
    from fopro_jax.review.predictions import describe_change

    change = compare(args.before, args.after, source(args, "test"))
    if args.json:
        print(json.dumps(change))
        return
    for kind in ("fixed", "broken"):
        for one in change[kind]:
            print(f"{kind.title()}: {one['path']!r}, from {one['before']!r} to {one['after']!r}")
    print(f"Accuracy: {describe_change(change)} (p = {change['p_value']:.2g})")
