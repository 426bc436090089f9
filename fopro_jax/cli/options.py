"""Arguments that several commands share."""

import argparse
import io
import logging
import sys
from typing import Any, TypeAlias

from fopro_jax.cpu import reuse_freed_memory
from fopro_jax.errors import FoproError

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_config(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--config",
        default=default,
        metavar="NAME|FILE",
        help="a shipped config or a .py file (default: %(default)s); "
        "change single keys with --config.KEY=VALUE",
    )


def training_config(args: argparse.Namespace) -> Any:
    """Loads the config, and readies the allocator for it. Call it before importing JAX."""
    from fopro_jax.config import load_config

    config = load_config(args.config, args.overrides)
    if config.get("encoder", {}).get("trained_share"):
        reuse_freed_memory()
    return config


def add_corrections(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--corrections",
        metavar="FILE",
        help="a CSV of your corrections; the run keeps them and learns from them",
    )


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """What `train` and `clean` share."""
    add = parser.add_argument
    add("--shots", type=int, metavar="K", help="trusted photos to take per class (default: all)")
    add("--names", metavar="FILE", help="a class a line: `cat`, or `mouse,a computer mouse`")
    add(
        "--not",
        dest="unwanted",
        action="append",
        default=[],
        metavar="TEXT",
        help='what does not belong, such as "a cooked dish"; may be repeated',
    )
    add("--workdir", required=True, metavar="RUN", help="where the run is written")
    add("--overwrite", action="store_true", help="replace the run in --workdir")
    add_corrections(parser)
    add_config(parser, "default")


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    keys = ("shots", "names", "unwanted", "workdir", "overwrite", "corrections")
    return {key: getattr(args, key) for key in keys}


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_folder", metavar="RUN", help="the --workdir of a finished run")


def add_source(
    parser: argparse.ArgumentParser, name: str, what: str, required: bool = False
) -> None:
    """--NAME, and --NAME-root for a list whose images lie elsewhere."""
    parser.add_argument(
        f"--{name}",
        required=required,
        metavar="DIR",
        help=f"{what}; or a list file, a CSV or tfds:NAME:SPLIT",
    )
    parser.add_argument(
        f"--{name}-root", metavar="DIR", help="where that list's paths start, or TFDS's data folder"
    )


def source(args: argparse.Namespace, name: str) -> Any:
    """What `add_source`'s two arguments name, or None."""
    from fopro_jax.data.sources import Located

    spec, root = (getattr(args, key.replace("-", "_")) for key in (name, f"{name}-root"))
    return spec if root is None or spec is None else Located(spec, root)


def add_hosts(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("many hosts", "Run the same command on each host.")
    group.add_argument(
        "--cluster",
        choices=("slurm", "gcetpu", "gketpu", "ompi"),
        help="find the other hosts through Slurm, Cloud TPU (on GCE or GKE) or Open MPI",
    )
    group.add_argument("--coordinator", metavar="ADDRESS:PORT", help="or: where host 0 listens")
    group.add_argument("--hosts", type=int, metavar="N", help="how many there are")
    group.add_argument("--host-id", type=int, metavar="I", help="which this one is, from 0")


def meet_hosts(args: argparse.Namespace) -> None:
    """Acts on `add_hosts`'s arguments. From then on, the first host speaks for all."""
    from fopro_jax.training import hosts

    by_hand = [value is not None for value in (args.coordinator, args.hosts, args.host_id)]
    if any(by_hand) and (args.cluster or not all(by_hand)):
        raise FoproError("Give either --cluster, or all of --coordinator, --hosts and --host-id.")
    if args.cluster:
        hosts.join_cluster(args.cluster)
    elif args.coordinator is not None:
        hosts.join_hosts(args.coordinator, args.hosts, args.host_id)
    if not hosts.is_first():
        logging.getLogger("fopro_jax").setLevel(logging.WARNING)
        sys.stdout = io.StringIO()
