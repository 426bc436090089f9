import json

import pytest
from PIL import Image

from fopro_jax.cli.main import main
from fopro_jax.studies import fopro_study


@pytest.fixture
def runs(monkeypatch):
    """Stands in for training, with figures that tell the runs apart."""
    calls = []

    def train(*, config, shots, web_test, workdir, **_):
        calls.append((config.method, config.fopro.relation, shots, config.seed, config.shot_seed))
        workdir.mkdir(exist_ok=True)
        metrics = {
            "test_accuracy": 0.5 + shots / 10 + (config.shot_seed - 1) / 50,
            "test_top5_accuracy": 1,
        }
        return metrics | ({"web_test_accuracy": 0.9} if web_test else {})

    monkeypatch.setattr(fopro_study, "train", train)
    return calls


@pytest.fixture
def study(webfg, tmp_path):
    return lambda words: main(["study", *webfg, f"--workdir={tmp_path}", *words.split()])


def test_gap_study_gives_mean_and_spread_for_each_k_that_the_photos_allow(
    runs, study, tmp_path, capsys
):
    assert study("gap --web-test=elsewhere") == 0
    assert capsys.readouterr().out.splitlines()[:5] == [
        "|        | K | Top-1      | Top-5       | Web top-1  | Gap        |",
        "| ------ | - | ---------- | ----------- | ---------- | ---------- |",
        "| recipe | 0 | 52.0 ± 2.0 | 100.0 ± 0.0 | 90.0 ± 0.0 | 38.0 ± 2.0 |",
        "| recipe | 1 | 62.0 ± 2.0 | 100.0 ± 0.0 | 90.0 ± 0.0 | 28.0 ± 2.0 |",
        "| recipe | 2 | 72.0 ± 2.0 | 100.0 ± 0.0 | 90.0 ± 0.0 | 18.0 ± 2.0 |",
    ]
    assert len(json.loads((tmp_path / "gap.json").read_text())[0]["scores"]["gap"]) == 3
    with Image.open(tmp_path / "gap.png") as plot:
        assert plot.width > 2.5 * plot.height  # Two panels.


def test_every_method_gets_the_same_drawn_shots(runs, study):
    assert study("methods --seeds 2") == 0
    names = (*fopro_study.BASELINES, "fopro_paper", "recipe")
    # Nothing else in the recipe is random, so it keeps the config's seed.
    assert runs == [(x, "learned", 1, k * (x != "recipe"), k + 1) for x in names for k in (0, 1)]


def test_relation_study_takes_a_presets_k(runs, study):
    assert study("relation --seeds 1 --config web_bird:2") == 0
    assert [run[:3] for run in runs] == [("fopro_paper", r, 2) for r in ("learned", "cosine")]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gap", "needs --web-test"),
        ("shots --shots 1 4", "up to 2 photos"),
        ("shots --shots 1 --config web_bird:2", "not both"),
        ("shots --seeds 0", "at least one seed"),
        ("methods --methods vanilla mopr", "cannot be 'mopr'"),
        ("relation --methods scc", "Leave out --methods"),
    ],
)
def test_a_mistake_is_named_before_any_run(runs, study, capsys, words, message):
    assert study(words) == 2
    assert message in capsys.readouterr().err and not runs


def test_a_real_study_of_cosine_similarity_and_the_gap(shrunk, webfg, tmp_path):
    web_test = webfg[1].replace("--test=", "--web-test=")
    short = "--config.epochs=(0, 0, 1, 1)"
    arguments = [*shrunk("web_car"), short, web_test, "--config.fopro.relation=cosine"]
    assert (
        main(["study", "gap", *arguments, "--shots=1", "--seeds=1", f"--workdir={tmp_path}"]) == 0
    )
    metrics = json.loads((tmp_path / "fopro_paper-k1-seed0" / "metrics.json").read_text())
    (row,) = json.loads((tmp_path / "gap.json").read_text())
    assert row["scores"]["gap"] == [metrics["web_test_accuracy"] - metrics["test_accuracy"]]
    assert (metrics["web_test_images"], metrics["shots"]) == (metrics["test_images"], 6)
    (window,) = metrics["history"]  # Without the relation module there is no stage 3.
    assert window["stage"] == "verification" and "relation" not in window


def test_a_study_that_would_score_what_trained_is_refused(shrunk, webfg, tmp_path, capsys):
    web_test = webfg[0].replace("--web=", "--web-test=")
    arguments = [*shrunk("web_car"), "--config.epochs=(0, 0, 0, 1)", web_test, "--shots=1"]
    assert main(["study", "gap", *arguments, f"--workdir={tmp_path}"]) == 2
    assert "Every image of --web-test trained" in capsys.readouterr().err
