"""Whatever stops a run, the same command finishes it as if nothing had happened."""

import multiprocessing
import os
import shutil
import signal
import time

import numpy as np
import pytest
import safetensors.numpy

from fopro_jax.cli.main import main
from fopro_jax.encoders import registry, torch_import
from fopro_jax.training import checkpoints, loop
from fopro_jax.training.checkpoints import saved_steps

resource = pytest.importorskip("resource", reason="needs Unix's signals and limits")
KILLS = int(os.environ.get("FOPRO_KILLS", "3"))


@pytest.fixture
def signal_at(monkeypatch):
    """signal_at({step: signal}) raises each signal here, as that step's loss is logged."""

    def arrange(signals):
        log = loop._Loop._log

        def logging_and_signalling(self, stage, step, window):
            if step in signals:
                signal.raise_signal(signals.pop(step))
            return log(self, stage, step, window)

        monkeypatch.setattr(loop._Loop, "_log", logging_and_signalling)

    return arrange


@pytest.fixture(scope="module")
def processes():
    """Children start with everything imported, so that kills land in the work."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fopro_jax.jobs.train"])
    return context


def unfinished(colours, folder):
    shutil.copytree(colours.unbroken("paper"), folder)
    shutil.rmtree(folder / "model")
    (folder / "metrics.json").unlink()
    return folder


def test_ctrl_c_and_sigterm_save_first_in_every_stage(colours, tmp_path, signal_at, capsys):
    colours.unbroken("paper")
    # Stages end at steps 10, 20, 30 and 45. A signal is seen after the next step, or as one ends.
    signal_at({3: signal.SIGINT, 14: signal.SIGTERM, 20: signal.SIGINT, 37: signal.SIGTERM})
    command = colours.command(tmp_path, "--config.log_steps=1", recipe="paper")
    for saved in (4, 15, 20, 38):
        assert main(command) == 130
        assert saved_steps(tmp_path / "checkpoints")[-1] == saved
        assert "The same command goes on" in capsys.readouterr().err
    assert main(command) == 0
    assert colours.metrics(tmp_path)["resumed_from_step"] == 38
    colours.assert_same(tmp_path, "paper")


def test_kills_at_random_moments(colours, tmp_path, processes):
    """FOPRO_KILLS=20 is the long version. Each run starts with an empty feature cache."""
    rng, kills, runs = np.random.default_rng(0), 0, 0
    colours.unbroken("paper")

    def attempt(run, seconds):
        environment = {"XDG_CACHE_HOME": f"{run}-cache"}
        command = colours.command(run, "--config.checkpoint_seconds=0.05", recipe="paper")
        code = f"import os, sys; os.environ.update({environment!r})\n"
        code += f"from fopro_jax.cli.main import main; sys.exit(main({command!r}))"
        child = processes.Process(target=exec, args=(code, {}))
        child.start()
        started = time.monotonic()
        child.join(seconds)
        child.kill()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL)
        return child.exitcode == 0, time.monotonic() - started

    attempt(tmp_path / "warm-up", None)
    duration = attempt(tmp_path / "timed", None)[1]
    while kills < KILLS:
        run, runs, saved = tmp_path / str(runs), runs + 1, [0]
        while not attempt(run, rng.uniform(0.1, 0.9) * duration if kills < KILLS else None)[0]:
            kills += 1
            if not (run / "metrics.json").exists():
                saved = [0, *saved_steps(run / "checkpoints")]
        colours.assert_same(run, "paper")
        assert colours.metrics(run)["resumed_from_step"] == saved[-1]


@pytest.mark.parametrize("damage", ["flipped bits", "cut off", "no metadata"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(colours, tmp_path, capsys, damage):
    run = unfinished(colours, tmp_path / "run")
    before, last = saved_steps(run / "checkpoints")
    folder = run / "checkpoints" / str(last)
    largest = max((file for file in folder.rglob("*") if file.is_file()), key=os.path.getsize)
    content = np.fromfile(largest, np.uint8)
    if damage == "flipped bits":
        content[len(content) // 2] ^= 1
        content.tofile(largest)
    elif damage == "cut off":
        content[:100].tofile(largest)
    else:
        (folder / "_CHECKPOINT_METADATA").write_text("")
    assert main(colours.command(run, recipe="paper")) == 0
    assert f"Checkpoint {last} is damaged" in capsys.readouterr().err
    assert colours.metrics(run)["resumed_from_step"] == before
    colours.assert_same(run, "paper")


def test_a_full_disk_leaves_the_last_checkpoint(colours, tmp_path, monkeypatch, capsys):
    run = unfinished(colours, tmp_path / "run")
    before, last = saved_steps(run / "checkpoints")
    shutil.rmtree(run / "checkpoints" / str(last))
    limits, save = resource.getrlimit(resource.RLIMIT_FSIZE), checkpoints.Checkpoints.save

    def saving_with_no_room(self, *arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
        try:
            save(self, *arguments)
            self.close()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.Checkpoints, "save", saving_with_no_room)
        assert main(colours.command(run, recipe="paper")) == 2
    assert "the disk is full" in capsys.readouterr().err
    assert main(colours.command(run, recipe="paper")) == 0
    assert colours.metrics(run)["resumed_from_step"] == before
    colours.assert_same(run, "paper")


def test_other_frozen_weights_never_join_a_checkpoint(colours, tmp_path, signal_at, capsys):
    slots = torch_import.torch_slots(registry.create_encoder("convnet"), 1)
    weights = tmp_path / "weights.safetensors"

    def write_weights(seed):
        rng = np.random.default_rng(seed)
        state = {
            key: rng.uniform(0.01, 0.1, slot.torch_shape).astype(np.float32)
            for key, slot in slots.items()
        }
        safetensors.numpy.save_file(state, weights)

    write_weights(0)
    signal_at({20: signal.SIGINT})
    command = colours.command(
        tmp_path / "run", f"--config.encoder.weights={weights}", recipe="paper"
    )
    assert main(command) == 130
    write_weights(1)
    assert main(command) == 2
    assert "weights have changed" in capsys.readouterr().err
