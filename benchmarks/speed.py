"""Our speed beside PyTorch's, on whatever device there is. See docs/measurements.md.

    python -m benchmarks.speed [--rows ROW ...]

Unless it is given --task, it needs no data or network: images are generated and weights random.
It reads memory from /proc, and so runs on Linux.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RACES = ("job", "forward", "tuning", "host", "step", "heads", "afr", "predict", "inputs", "waiting")
GROWTH = ("tenfold", "scale", "list", "commands")


def run_row(row, args, scratch):
    # Imported here, because each contender's process imports this module too.
    from benchmarks.timing import (
        forward,
        growth,
        host,
        jobs,
        loading,
        predicting,
        scale,
        step_torch,
        steps,
        tuning,
    )

    networks = ["ResNet-18 at 64 px", "ResNet-18 at 224 px"]
    if step_torch.ON_GPU:
        networks = ["ResNet-50 at 224 px", "B-CNN at 448 px"]
    match row:
        case "step":
            for workload in networks:
                steps.compare(workload, args.turns)
        case "tuning":
            for preset in "finetune", "mobile":
                tuning.compare(preset, args.turns)
        case "host":
            host.measure(scratch)
        case "heads":
            steps.compare("Heads alone", args.turns)
        case "afr":
            print(flush=True)
            subprocess.run([sys.executable, "-m", "benchmarks.afr_speed"], check=True)
        case "forward":
            for name in forward.NAMES:
                forward.compare(scratch, name, args.turns)
        case "job":
            jobs.compare(scratch, args.task, args.turns)
        case "predict":
            predicting.compare(scratch, args.turns)
        case "inputs":
            loading.compare(scratch, args.turns)
        case "waiting":
            loading.waiting(scratch, networks[0])
        case "tenfold":
            growth.tenfold(scratch)
        case "scale":
            scale.measure(scratch)
        case "list":
            growth.long_list(scratch)
        case "commands":
            growth.commands(scratch)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--rows", nargs="+", choices=RACES + GROWTH, default=RACES, help="default: up to waiting"
    )
    parser.add_argument("--turns", type=int, default=3, help="timings of each contender, from 2")
    parser.add_argument("--task", type=Path, help="for job: a folder with web/, real/ and test/")
    args = parser.parse_args()
    if args.turns < 2:
        parser.error("--turns must be 2 or more")
    # The contenders share a GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    print(describe_machine())
    for row in args.rows:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as scratch:
            run_row(row, args, Path(scratch))
        print(f"The {row} row took {time.perf_counter() - start:.0f} s.", file=sys.stderr)


def describe_machine():
    import jax
    import torch

    if torch.cuda.is_available() == (jax.default_backend() == "cpu"):
        raise SystemExit("JAX and PyTorch see different devices, so they cannot be compared.")
    device = jax.devices()[0].device_kind
    return f"{device}, {os.cpu_count()} cores; JAX {jax.__version__}, PyTorch {torch.__version__}"


if __name__ == "__main__":
    main()
