import logging
import time

from fopro_jax.progress import progress_bar


def test_time_left_leaves_out_the_wait_for_the_first_result(monkeypatch, caplog, capsys):
    now = [0.0]
    monkeypatch.setattr(time, "time", lambda: now[0])
    monkeypatch.setattr("tqdm.std.time", time.time)
    caplog.set_level(logging.INFO, "fopro_jax")
    with progress_bar("Encoding", 100, "image") as bar:
        for now[0] in 600.0, 610.0:
            bar.update(10)
        assert "20/100 [00:10<01:20" in capsys.readouterr().err
