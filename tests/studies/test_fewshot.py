import json

import numpy as np
import pytest

from fopro_jax.cli.main import main
from fopro_jax.errors import FoproError
from fopro_jax.studies.fewshot import evaluate_fewshot, fewshot_config
from fopro_jax.studies.fewshot_data import load_classes, name_vectors

NAMES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay"]


@pytest.fixture
def write(tmp_path):
    """Writes five base and five novel classes, with any array replaced or, by None, left out."""

    def write(name="features.npz", d=8, seed=0, **changes):
        rng, labels = np.random.default_rng(seed), np.arange(200) % 10
        arrays = {
            "features": rng.normal(size=(10, d))[labels] + rng.normal(size=(200, d)),
            "labels": labels,
            "class_names": NAMES,
            "class_splits": ["train"] * 5 + ["test"] * 5,
            "name_embeddings": rng.normal(size=(10, 4)),
        } | changes
        np.savez(tmp_path / name, **{k: v for k, v in arrays.items() if v is not None})
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize("name", ["mini_imagenet_conv4.npz", "cifar_fs_resnet18.npz"])
@pytest.mark.parametrize(("shots", "margin"), [(1, 0.055), (5, 0.02)])
def test_the_default_beats_simpleshot(shared, name, shots, margin):
    default = evaluate_fewshot(shared(name), shots=shots)
    simpleshot = evaluate_fewshot(shared(name), shots=shots, method="simpleshot")
    assert default.gain_over(simpleshot)[0] >= margin


@pytest.mark.parametrize(
    ("name", "target"), [("mini_imagenet_conv4.npz", 0.60), ("cifar_fs_resnet18.npz", 0.83)]
)
def test_siglip_names_lift_one_shot_accuracy(shared, download, name, target):
    download("google/siglip2-base-patch16-224")
    assert evaluate_fewshot(shared(name), names={"recompute": True}).accuracy >= target


def test_afr_leads_its_baseline_with_siglip_names(shared, download):
    download("google/siglip2-base-patch16-224")
    path, settings = shared("mini_imagenet_conv4.npz"), {"episodes": 150, "names.recompute": True}
    afr, baseline = (evaluate_fewshot(path, method=m, **settings) for m in ("afr", "baseline"))
    assert afr.gain_over(baseline)[0] >= 0.03


def test_afr_does_not_depend_on_the_chunk_size(shared):
    settings = {"method": "afr", "episodes": 8, "queries": 150, "head": {"steps": 40}}
    path = shared("mini_imagenet_conv4.npz")
    single, paired = (evaluate_fewshot(path, chunk=chunk, **settings) for chunk in (1, 2))
    assert abs(single.gain_over(paired)[0]) < 0.001


def test_json_with_a_paired_gain(write, capsys):
    options = ["--episodes=8", "--method=protonet", "--versus=zn", "--json"]
    assert main(["fewshot", "--features", write(), *options]) == 0
    record = json.loads(capsys.readouterr().out)
    ours, other = (evaluate_fewshot(write(), episodes=8, method=m) for m in ("protonet", "zn"))
    assert (record["accuracy"], record["ci95"]) == (ours.accuracy, ours.ci95)
    assert record["gain"] == pytest.approx(ours.accuracy - other.accuracy)
    assert record["seconds"] > 0
    with pytest.raises(FoproError, match="differ in seed"):
        ours.gain_over(evaluate_fewshot(write(), episodes=8, method="zn", seed=1))


def test_figure_4_prints_a_table_and_draws_it(write, tmp_path, capsys):
    plot = tmp_path / "plots" / "figure.svg"
    options = ["--split=test", "--shots=1", "--episodes=4", "--config.head.steps=2"]
    arguments = ["fewshot", "--config=afr_figure4:2", "--features", write(), f"--plot={plot}"]
    assert main(arguments + options) == 0
    rows = [line.split("|")[1].strip() for line in capsys.readouterr().out.splitlines()]
    assert rows[2:] == ["0", "2"]
    assert "Related base classes" in plot.read_text()


@pytest.mark.parametrize("name", [*(f"afr_table{number}" for number in range(1, 6)), "afr_figure4"])
def test_the_rows_of_a_study_are_valid_and_distinct(name):
    study = fewshot_config(name)
    configs = {fewshot_config(study, **dict(row)).to_json() for _, row in study.study.rows}
    assert len(configs) == len(study.study.rows) >= 4


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, ["--shots=6"], "'fox' of {file} has 20 images, but an episode needs 21"),
        ({}, ["--ways=6"], "{file} has 5 novel classes"),
        ({}, ["--split=val"], "{file} has no classes in the split 'val'"),
        ({}, ["--split=train"], "Base and novel classes must differ"),
        ({"class_names": [*NAMES[:9], "Bee"]}, [], "'Bee' of {file} also occur"),
        ({"features": np.full((200, 8), np.nan)}, [], "of class 'ant'"),
        ({"class_splits": None}, [], "{file} has no train split"),
        ({"name_embeddings": np.eye(10)[:, :9]}, [], "vector of zeros for 'jay'"),
        ({}, ["--method=simpelshot"], "Did you mean 'simpleshot'"),
        ({}, ["--episodes=0"], "episodes must be above 0"),
        ({}, ["--ways=1"], "at least 2 ways"),
        ({}, ["--seed=-1"], "seed must be from 0"),
        ({}, ["--config=default"], "not a few-shot config"),
        ({}, ["--config=afr_table1", "--method=zn"], "sets its own methods"),
        ({}, ["--config=afr_figure4:x"], "Give counts after the colon"),
        ({}, ["--config.study.rows=3"], "study.rows"),
        ({}, ["--plot=figure.txt"], "Cannot draw figure.txt"),
    ],
)
def test_a_mistake_gets_one_message(write, capsys, changes, options, message):
    file = write(**changes)
    assert main(["fewshot", "--features", file, *options]) == 2
    assert message.format(file=file) in capsys.readouterr().err


def test_base_classes_from_another_file(write):
    numbered = {"class_names": np.arange(10), "class_splits": None, "name_embeddings": None}
    novel = write(**numbered)

    def base_of(**changes):
        config = fewshot_config(base_features=write("base.npz", **numbered | changes))
        return load_classes(novel, config)[0]

    assert len(base_of(seed=1).class_names) == 10
    with pytest.raises(FoproError, match=r"9 dimensions in \S+base.npz and 8 in \S+features.npz"):
        base_of(seed=1, d=9)
    with pytest.raises(FoproError, match="must differ"):  # The same images under numbers.
        base_of(seed=0)


def test_ids_fall_back_to_features_and_say_so_until_they_are_named(write, tmp_path, capsys):
    file = write(class_names=[f"n0000000{i}" for i in range(10)], name_embeddings=None)
    assert main(["fewshot", "--features", file, "--episodes=4", "--json"]) == 0
    printed = capsys.readouterr()
    assert "found by feature similarity" in printed.err
    assert not json.loads(printed.out)["used_names"]

    (tmp_path / "map.txt").write_text("".join(f"n0000000{i} {n}\n" for i, n in enumerate(NAMES)))
    (tmp_path / "glove.txt").write_text("".join(f"{n} 1 {i}\n" for i, n in enumerate(NAMES)))
    files = {"map": tmp_path / "map.txt", "word_vectors": tmp_path / "glove.txt"}
    config = fewshot_config(names=files)
    vectors = np.concatenate(name_vectors(*load_classes(file, config), config.names))
    np.testing.assert_allclose(vectors[:, 1] / vectors[:, 0], np.arange(10), rtol=1e-5)


def vectors_of(file, **settings):
    config = fewshot_config(**settings)
    return np.concatenate(name_vectors(*load_classes(file, config), config.names))


def test_only_siglips_vectors_are_centred_and_only_on_the_base_classes(write):
    stored = np.random.default_rng(0).normal(3, size=(10, 4)).astype(np.float32)
    np.testing.assert_array_equal(vectors_of(write(name_embeddings=stored)), stored)
    centred = stored - stored[:5].mean(0)
    np.testing.assert_allclose(
        vectors_of(write(name_embeddings=stored, name_encoder="siglip2_base")),
        centred / np.linalg.norm(centred, axis=1, keepdims=True),
        atol=1e-5,
    )


def test_two_kinds_of_vectors_are_refused_until_both_are_computed_anew(write, monkeypatch, capsys):
    asked = []

    def embed(names, word_vectors, weights):
        asked.append((names, weights))
        return np.eye(len(names), dtype=np.float32)

    monkeypatch.setattr("fopro_jax.studies.fewshot_data.embed_names", embed)
    novel, base = write(name_encoder="siglip2_base"), write("base.npz", seed=1)
    command = ["fewshot", "--features", novel, "--base-features", base, "--episodes=4"]
    assert main(command) == 2
    assert f"unrecorded encoder in {base}, but 4 dimensions from siglip2" in capsys.readouterr().err
    assert main([*command, "--recompute-names"]) == 0
    vectors_of(novel, names={"weights": "hf:someone/siglip"})
    assert asked == [(tuple(NAMES), "pretrained"), (tuple(NAMES), "hf:someone/siglip")]
