"""What programs hold, in place of folders, gives the folders' results."""

import io

import numpy as np
import pytest
from PIL import Image

import fopro_jax as fopro
from fopro_jax.fewshot.episodes import sample_episodes
from fopro_jax.formats.feature_files import FeatureSet, save_features
from tests.jobs.conftest import RECIPES


def forms(need, folder):
    pandas, datasets, arrow = map(need, ("pandas", "datasets", "pyarrow"))
    files = sorted(folder.glob("*/*"))
    labels, contents = [x.parent.name for x in files], [x.read_bytes() for x in files]
    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=["red", "green", "blue"]),
    }
    images = [{"bytes": content, "path": None} for content in contents]
    data = {"image": images[::-1], "label": labels[::-1]}
    stored = datasets.Dataset.from_dict(data, datasets.Features(features))
    return {
        "frame": pandas.DataFrame(
            {"File Path": files, "class": labels}, index=range(7, 7 + len(files))
        ),
        "arrow": arrow.table({"image": contents, "label": labels}),
        "data set": stored.select(range(len(files))[::-1]),
        "pairs": list(zip(map(io.BytesIO, contents), labels, strict=True)),
    }


@pytest.mark.parametrize("form", ["frame", "arrow", "data set", "pairs"])
def test_train_evaluate_and_predict_take_them(colours, need, tmp_path, form):
    web, real, test = (forms(need, colours.root / part)[form] for part in ("web", "real", "test"))
    config = fopro.load_config("default", RECIPES["default"])
    metrics = fopro.train(web, real, workdir=tmp_path, config=config)
    assert metrics["verdicts"] == colours.metrics(colours.unbroken())["verdicts"]
    ours, theirs = fopro.load(tmp_path), fopro.load(colours.unbroken())
    assert ours.evaluate(test) == theirs.evaluate(colours.root / "test")
    if form != "pairs":
        answers = ours.predict(test), theirs.predict(colours.root / "test")
        assert [x.label for x in answers[0]] == [x.label for x in answers[1]]


def test_anything_else_gets_a_message(colours, need, tmp_path):
    classifier, frame = fopro.load(colours.unbroken()), need("pandas").DataFrame
    for odd in (None, 3, {"a": 1}, [object()], [[None]], frame({"size": [1]}), io.StringIO("")):
        for call in (classifier.predict, classifier.embed, classifier.evaluate):
            with pytest.raises(fopro.FoproError):
                call(odd)
    for odd in (3, b"bytes", frame({"image": [b""], "label": [np.nan]}), [], [1, 2]):
        with pytest.raises(fopro.FoproError):
            fopro.train(odd, workdir=tmp_path)


def test_embeddings_are_what_the_head_scores(colours):
    classifier, photos = fopro.load(colours.unbroken()), sorted(colours.root.glob("test/*/0.jpg"))
    features = classifier.embed([photos[0], photos[1].read_bytes(), Image.open(photos[2])])
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), 1, atol=1e-5)
    assert classifier.model.head.logits(features).argmax(axis=1).tolist() == [0, 1, 2]
    with pytest.raises(fopro.FoproError, match="Cannot read image 1"):
        classifier.embed([photos[0], b"<html>"])


@pytest.mark.parametrize("method", ["posterior", "afr", "simpleshot", "protonet"])
def test_ones_own_episode_is_scored_as_the_study_scores_it(tmp_path, method):
    rng, labels = np.random.default_rng(0), np.arange(400, dtype=np.int32) // 40
    points = np.float32(
        np.abs(rng.normal(size=(10, 32))[labels] + 1.5 * rng.normal(size=(400, 32)))
    )
    splits = ("train",) * 7 + ("test",) * 3
    save_features(
        file := tmp_path / "f.npz",
        FeatureSet(
            features=points, labels=labels, class_names=tuple("0123456789"), class_splits=splits
        ),
    )
    settings = {"method": method, "head": {"steps": 300}}
    study = fopro.evaluate_fewshot(file, ways=3, shots=2, queries=30, episodes=1, **settings)
    (rows,) = 280 + sample_episodes(labels[280:] - 7, ways=3, images=32, episodes=1, seed=0)
    support, queries = points[rows[:, :2].ravel()], points[rows[:, 2:].ravel()]
    found = fopro.classify_fewshot(support, queries, labels="aabbcc", base=file, **settings)
    assert 0.4 < study.accuracy < 1
    assert np.mean(found.labels == np.repeat(list("abc"), 30)) == pytest.approx(study.accuracy)


def test_a_few_shot_method_takes_images_and_uneven_classes(colours):
    support, test = sorted(colours.root.glob("real/*/*"))[2:], colours.root / "test"
    labels, more = [x.parent.name for x in support], {"run": colours.unbroken()}
    for given in ({"support": support, "labels": labels}, {"support": colours.root / "real"}):
        found = fopro.classify_fewshot(queries=test, method="protonet", **given, **more)
        assert found.labels == [x.parent.name for x in sorted(test.glob("*/*"))]
    with pytest.raises(fopro.FoproError, match="needs base classes"):
        fopro.classify_fewshot(support, test, labels=labels, method="afr", **more)
    with pytest.raises(fopro.FoproError, match="a label for each example"):
        fopro.classify_fewshot(support, test, labels=labels[1:], method="protonet", **more)
