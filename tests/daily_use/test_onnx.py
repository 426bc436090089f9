import dataclasses
import json
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import fopro_jax as fopro
from fopro_jax.cli.main import main
from fopro_jax.encoders import registry
from fopro_jax.encoders.siglip import SiglipVision
from fopro_jax.model.export import export_model
from fopro_jax.model.to_onnx import conversion, fused, rules

RELEASED = Path(__file__).parents[1] / "fixtures" / "format_1"


def answers_of(file, photos):
    """Each photo's label and probabilities, by the file alone."""
    session = onnxruntime.InferenceSession(file)
    names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
    results = [session.run(None, {"images": np.asarray(photo)[None]}) for photo in photos]
    labels = [None if unknown[0] else names[chances.argmax()] for chances, unknown in results]
    return labels, [dict(zip(names, chances[0], strict=True)) for chances, _ in results]


def assert_predicts_the_same(file, classifier, photos, tolerance=0.01):
    labels, chances = answers_of(file, photos)
    expected = classifier.predict(photos, top=len(classifier.class_names))
    assert labels == [one.label for one in expected]
    assert chances == [pytest.approx(dict(one.top), abs=tolerance) for one in expected]
    return labels


@pytest.mark.parametrize(("size", "tolerance"), [("full", 0.01), ("small", 0.05)])
def test_the_file_holds_edited_classes_and_takes_any_size(
    classifier, task, tmp_path, size, tolerance
):
    yellow, cyan = (230, 220, 40), (40, 220, 230)
    edited = classifier.add_class("gelb é", task.photo(yellow, 1), use_name=False)
    edited = edited.add_class("cyan", task.photo(cyan, 1), use_name=False)
    edited = edited.merge_classes(["=1+1", "cyan"], 'cool "ones"').remove_class("<b>x")
    file = tmp_path / "new" / "model.ONNX"
    edited.export(file, size=size)

    colours = ("=1+1", cyan, "unknown", yellow, (250, 20, 250))
    sizes = [(96, 80), (400, 90), (7, 9), (60, 200), (1500, 1000)]
    photos = [task.photo(c, 5).resize(shape) for c, shape in zip(colours, sizes, strict=True)]
    labels = assert_predicts_the_same(file, edited, photos, tolerance)
    assert labels == ['cool "ones"', 'cool "ones"', "unknown", "gelb é", None]
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file)
    assert [(x.name, x.type, x.shape) for x in (*session.get_inputs(), *session.get_outputs())] == [
        ("images", "tensor(uint8)", ["batch", "height", "width", 3]),
        ("probabilities", "tensor(float)", ["batch", 3]),
        ("unknown", "tensor(bool)", ["batch"]),
    ]
    # The manual's JavaScript reads the names from here.
    assert file.read_bytes().endswith(json.dumps(edited.class_names).encode())
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize(("run", "size"), [("run", "full"), ("project/added", "small")])
def test_a_released_run_exports(run, size, tmp_path):
    file = tmp_path / "model.onnx"
    assert main(["export", str(RELEASED / run), "--model", str(file), "--size", size]) == 0
    photos = [Image.open(path) for path in sorted(RELEASED.glob("project/[ot]*/**/*.png"))]
    labels = assert_predicts_the_same(file, fopro.load(RELEASED / run), photos, 0.05)
    assert len(set(labels)) >= 3


def test_small_keeps_the_first_encoder_in_4_bits(task, tmp_path, monkeypatch):
    tiny = dataclasses.replace(
        registry.ENCODERS["siglip2_base"],
        module=SiglipVision(width=128, depth=1, heads=2, hidden=512),
    )
    monkeypatch.setitem(registry.ENCODERS, "tiny", tiny)
    assert task.train(tmp_path / "run", "--config.encoders=tiny=random,encoder") == 0
    classifier, file = fopro.load(tmp_path / "run"), tmp_path / "small.onnx"
    assert len(classifier.model.encoders) == 2

    monkeypatch.setattr(conversion, "SMALL_BYTES", 450_000)
    classifier.export(file, size="small")
    assert file.stat().st_size < 450_000
    graph = onnx.load(file).graph
    assert "Conv" not in {node.op_type for node in graph.node}
    kinds = [x.data_type for x in graph.initializer if x.name.endswith(".codes")]
    assert kinds.count(onnx.TensorProto.INT4) >= 6
    assert kinds.count(onnx.TensorProto.INT8) >= 2  # The patches' projection, and the head's.
    _, chances = answers_of(file, [task.photo(name, 5) for name in classifier.class_names])
    assert tuple(max(one, key=one.get) for one in chances) == classifier.class_names


@pytest.mark.parametrize(
    ("primitive", "operator", "what"),
    [
        ("round", "Sqrt", "features"),
        ("last_softmax", "Abs", "probabilities"),
        ("gt", "", "unknown"),
    ],
)
def test_a_wrong_translation_leaves_no_file(
    classifier, tmp_path, monkeypatch, primitive, operator, what
):
    def wrong(graph, eqn, x, *others):
        if operator:
            return graph.add(operator, x)
        is_last = len(eqn.outvars[0].aval.shape) == 1
        return graph.add("Less" if is_last else "Greater", x, *others)

    monkeypatch.setitem(fused.FUSED if primitive in fused.FUSED else rules.RULES, primitive, wrong)
    with pytest.raises(fopro.FoproError, match=f"failed its check.*{what}"):
        classifier.export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        *((f"--model m.{x}", "Name the file .onnx") for x in ("tflite", "PT", "h5", "onnx.gz")),
        ("--model m.jax --size small", "Only ONNX"),
        ("--model m.onnx --size tiny", "Choose from"),
        ("--list m.csv --size small", "Leave it out"),
        ("--model .", "is a folder"),
    ],
)
def test_a_mistake_is_refused(run, tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    assert main(["export", str(run), *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_model_that_cannot_be_small_is_refused(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "SMALL_BYTES", 1000)
    with pytest.raises(fopro.FoproError, match="shrinks only to"):
        classifier.export(tmp_path / "small.onnx", size="small")


def test_without_the_extra_one_message_says_how_to_get_it(classifier, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, conversion.__name__)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(fopro.FoproError, match="pip install onnx onnxruntime"):
        classifier.export(tmp_path / "model.onnx")


@pytest.mark.parametrize("name", ["model.onnx", "small.onnx", "model.jax"])
def test_every_export_credits_its_pretrained_weights(classifier, tmp_path, monkeypatch, name):
    spec = dataclasses.replace(registry.ENCODERS["convnet"], repo="some/net", licence="MIT")
    monkeypatch.setitem(registry.ENCODERS, "convnet", spec)
    classifier.export(file := tmp_path / name, size="small" if "small" in name else "full")
    if file.suffix == ".jax":
        function = jax.export.deserialize(bytearray(file.read_bytes()))
        notice = np.asarray(function.call(np.zeros((1, 8, 8, 3), np.uint8))["notice"]).tobytes()
        notice = notice.decode()
    else:
        notice = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map["notice"]
        assert file.read_bytes().endswith(json.dumps(classifier.class_names).encode())
    assert "huggingface.co/some/net, under the MIT licence" in notice


def test_a_jax_export_carries_no_cpu_route(classifier):
    assert jax.default_backend() == "cpu"
    exported = export_model(classifier.model)
    assert exported.mlir_module().count("stablehlo.convolution") == 4 * len(exported.platforms)
