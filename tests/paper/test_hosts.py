"""Real processes on 127.0.0.1. Nothing here lets JAX look for a cluster."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

from fopro_jax.cli.main import main
from fopro_jax.jobs import trainer as job
from fopro_jax.jobs.encoding import load_encoded
from fopro_jax.training.checkpoints import latest_params
from fopro_jax.training.devices import Devices

PRESET = "google500:1"
DEFAULT = [
    "--config.encoder.name=convnet",
    "--config.encoder.weights=random",
    "--config.encoders=conv4=random,encoder",
    "--config.image_size=16",
    "--config.encoder.trained_share=0.25",
    "--config.batch_size=8",
    "--config.epochs=1,0,0,0",
    "--config.min_epoch_steps=1",
]
# One start of Python and JAX serves several commands. Gloo would listen on the host's name.
HOST = """
import functools, json, sys
import jax, numpy as np
from jax._src.lib import _jax
from fopro_jax.cli.main import main
from fopro_jax.data.image_set import ImageSet
from fopro_jax.recipe import concluding
from fopro_jax.training import hosts

gloo = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
_jax.make_gloo_tcp_collectives = gloo
read, tested = ImageSet.read, []

def spy(images, index):
    tested.extend([images.paths[index]] * images.origin.endswith("test_tf.txt"))
    return read(images, index)

ImageSet.read = spy
hosts._BYTES_PER_EXCHANGE, start = 4096, concluding.start_training

def rounded_differently(*inputs):
    priors, fitted = start(*inputs)
    is_kept = np.arange(len(priors.trains)) % 2 >= jax.process_index()
    return priors._replace(trains=priors.trains & is_kept), fitted

concluding.start_training = rounded_differently
codes = [main(command) for command in json.loads(sys.argv[1])]
hosts._BYTES_PER_EXCHANGE = 16
rows = hosts.all_rows(np.arange(jax.process_index(), 7, 2, np.float16)[:, None].repeat(2, 1), 7)
with open("outcome.json", "w") as file:
    json.dump({"codes": codes, "tested": tested, "rows": rows.tolist()}, file)
"""


@pytest.fixture(scope="module")
def two_hosts(shrunk, webfg, tmp_path_factory):
    """Each host's folder. They share no files but the images."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    folders, processes = [tmp_path_factory.mktemp("host") for _ in range(2)], []
    for host, folder in enumerate(folders):
        train = ["train", *shrunk(PRESET), "--workdir=run"]
        commands = [
            [*train, f"--coordinator={address}", "--hosts=2", f"--host-id={host}"],
            train,  # Finished.
            [*train, "--config.seed=1"],  # Only host 0 can know that this is another run.
            [*train, "--workdir=other", f"--config.seed={host}"],
            [*train, "--workdir=other", *["--web=missing"] * host],
            ["train", *webfg, *DEFAULT, "--workdir=default"],
        ]
        with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
            processes.append(
                subprocess.Popen(
                    [sys.executable, "-c", HOST, json.dumps(commands)],
                    cwd=folder,
                    env=os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"},
                    stdout=out,
                    stderr=err,
                )
            )
    try:
        for folder, process in zip(folders, processes, strict=True):
            assert process.wait(timeout=600) == 0, (folder / "err").read_text()
    finally:
        for process in processes:
            process.kill()
    return folders


def read_json(path):
    return json.loads(path.read_text())


def verdicts(run):
    with (run / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return sorted(csv.DictReader(file), key=lambda row: row["path"])


def assert_same_run(run, reference):
    jax.tree.map(
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=1e-4),
        *(latest_params(folder / "checkpoints") for folder in (run, reference)),
    )
    ours, theirs = (read_json(folder / "metrics.json") for folder in (run, reference))
    for window, expected in zip(ours["history"], theirs["history"], strict=True):
        assert window == pytest.approx(expected, abs=1e-3)
    assert_same_verdicts(run, reference)


def assert_same_verdicts(run, reference):
    ours, theirs = (read_json(folder / "metrics.json") for folder in (run, reference))
    for key in ("test_accuracy", "test_images", "test_unreadable", "verdicts", "steps"):
        assert ours[key] == theirs[key]
    for row, expected in zip(verdicts(run), verdicts(reference), strict=True):
        assert float(row.pop("score")) == pytest.approx(float(expected.pop("score")), abs=1e-3)
        assert row == expected


def test_two_hosts_of_two_devices_match_one_of_four(two_hosts, preset_run):
    run, reference = two_hosts[0] / "run", preset_run(PRESET)
    assert [read_json(folder / "metrics.json")["devices"] for folder in (run, reference)] == [4, 4]
    assert_same_run(run, reference)


def test_judging_and_adapting_on_two_hosts_matches_one(two_hosts, webfg, tmp_path):
    runs = two_hosts[0] / "default", tmp_path / "run"
    assert main(["train", *webfg, *DEFAULT, f"--workdir={runs[1]}"]) == 0
    ours, theirs = map(load_encoded, runs)
    np.testing.assert_allclose(ours.features[:], theirs.features[:], atol=1e-3)
    assert ours.readable.tolist() == theirs.readable.tolist() and not ours.readable.all()
    assert_same_verdicts(*runs)


def test_their_checkpoint_resumes_on_one_device(two_hosts, shrunk, tmp_path, monkeypatch):
    run = shutil.copytree(two_hosts[0] / "run", tmp_path / "run")
    for last in ("checkpoints/12", "model"):
        shutil.rmtree(run / last)
    (run / "metrics.json").unlink()
    monkeypatch.setattr(job, "Devices", lambda parallel: Devices(parallel, jax.devices()[:1]))
    assert main(["train", *shrunk(PRESET), f"--workdir={run}"]) == 0
    metrics = read_json(run / "metrics.json")
    assert (metrics["devices"], metrics["resumed_from_step"]) == (1, 9)
    assert_same_run(run, two_hosts[0] / "run")


def test_each_host_reads_its_share_and_only_the_first_writes(two_hosts):
    # The first host ends by hashing the other's share, to leave out those that trained.
    first, second = (read_json(folder / "outcome.json")["tested"] for folder in two_hosts)
    assert (len(set(first[:10])), len(second), len(set(first))) == (10, 9, 19)
    assert not set(first[:10]) & set(second)
    for host, folder in enumerate(two_hosts):
        outcome = read_json(folder / "outcome.json")
        assert outcome["rows"] == [[row, row] for row in range(7)]
        assert (folder / "out").read_text().count("Test accuracy") == (0 if host else 3)
    assert len({row["path"] for row in verdicts(two_hosts[0] / "run")}) == 31
    assert sorted(path.name for path in two_hosts[1].iterdir()) == ["err", "out", "outcome.json"]


def test_a_mistake_on_one_host_stops_both(two_hosts):
    for folder in two_hosts:
        assert read_json(folder / "outcome.json")["codes"] == [0, 0, 2, 2, 2, 0]
        for cause in ("holds a different run", "have different settings", "Cannot find missing"):
            assert cause in (folder / "err").read_text()


@pytest.fixture
def launches(monkeypatch):
    """What JAX is asked to do. It then acts as it does outside any cluster."""
    calls = []

    def initialize(**how):
        calls.append(how)
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    return calls


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--hosts 2", "all of --coordinator"),
        ("--cluster slurm --host-id 0", "either --cluster"),
        ("--coordinator 127.0.0.1 --hosts 2 --host-id 0", "ADDRESS:PORT"),
        ("--coordinator 127.0.0.1:99999 --hosts 2 --host-id 0", "ADDRESS:PORT"),
        ("--coordinator 127.0.0.1:9 --hosts 2 --host-id 2", "below --hosts"),
    ],
)
def test_bad_launch_flags_are_named(launches, capsys, flags, message):
    assert main(["train", "--web=w", "--workdir=r", *flags.split()]) == 2
    assert message in capsys.readouterr().err and not launches


def test_an_orbax_that_would_fail_at_the_first_save_is_refused_at_once(
    launches, capsys, monkeypatch
):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "0.12.8")
    assert main(["train", "--web=w", "--workdir=r", "--cluster=slurm"]) == 2
    assert "orbax-checkpoint>=0.12.13" in capsys.readouterr().err and not launches


def test_a_cluster_is_sought_only_by_its_name(launches, capsys):
    assert main(["train", "--web=w", "--workdir=r", "--cluster=slurm"]) == 2
    assert "not part of a slurm job" in capsys.readouterr().err
    assert [how["cluster_detection_method"] for how in launches] == ["slurm"]
