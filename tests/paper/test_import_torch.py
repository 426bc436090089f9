"""Checkpoints that PyTorch writes under the authors' keys."""

import io
import json

import jax
import numpy as np
import pytest
from PIL import Image

from fopro_jax.cli.main import main
from fopro_jax.config import load_config
from fopro_jax.data.views import FixedView
from fopro_jax.errors import FoproError
from fopro_jax.jobs.warm_start import load_warm_start
from fopro_jax.model.storage import load_model
from fopro_jax.training.checkpoints import latest_params
from fopro_jax.training.loop import inherit
from fopro_jax.webly import heads
from tests.encoders.test_parity import Reference

CLASSES = 6
TINY = ["--config.encoder.name=convnet", "--config.image_size=8"]


@pytest.fixture(scope="module")
def torch(need):
    return need("torch")


def convnet(net, x):
    for index, (width, stride) in enumerate([(16, 1), (32, 2), (64, 2), (128, 2)]):
        x = net.conv_bn(x, f"{index}.", "", width, 3, stride).relu()
    return x.mean((2, 3))


def write_checkpoint(torch, path, kind, trunk, images, edit=None, zipped=True):
    """Returns the logits of `images`, and a function for each of FoPro's other heads."""
    body, top = Reference(torch), Reference(torch)

    def linear(x, key, outputs, bias=True, spread=None):
        spread = spread or x.shape[-1] ** -0.5
        weight = top.weight(f"{key}.weight", outputs, x.shape[-1], spread=spread)
        return x @ weight.T + (top.weight(f"{key}.bias", outputs) if bias else 0)

    def perceptron(x, key, outputs):
        if trunk is Reference.bcnn:
            return linear(x, f"{key}.0", outputs)
        return linear(linear(x, f"{key}.0", 2048).relu(), f"{key}.2", outputs)

    features, others = trunk(body, images), {}
    classifier = {"fopro": "classifier.fc", "mopro": "encoder_q.classifier", "retrained": "fc"}[
        kind
    ]
    spread = 5 / float(features.norm(dim=1).mean())  # For logits of a usual size.
    logits = linear(features, classifier, CLASSES, kind != "fopro", spread)
    if kind == "mopro":
        linear(linear(features, "encoder_q.fc1", 2048), "encoder_q.fc2", 128)
    if kind == "fopro":
        z, prototypes = perceptron(features, "projection", 128), top.weight("prototypes", 1, 128)
        pairs = linear(torch.cat([z, prototypes.expand_as(z)], 1), "relation.fc1", 128, False)
        others = {
            "features": features,
            "prototypes": prototypes,
            "projector": z,
            "reconstructor": perceptron(z, "projection_back", features.shape[1]),
            "auxiliary": linear(z, "classifier_projection.fc", CLASSES, False),
            "relation": linear(pairs.relu(), "relation.fc2", 1, False),
        }
    state = dict(top.state, queue=torch.zeros(128, 8), queue_ptr=torch.zeros(1).long())
    if kind == "retrained":
        state |= body.state
    else:
        state |= {f"encoder_q.{key}": tensor for key, tensor in body.state.items()}
        state |= {f"encoder_k.{key}": -tensor for key, tensor in body.state.items()}
    if edit:
        edit(state)
    content = {"epoch": 3, "state_dict": {f"module.{key}": value for key, value in state.items()}}
    content["optimizer"] = torch.optim.Adam([torch.zeros(1)]).state_dict()
    torch.save(content, path, _use_new_zipfile_serialization=zipped)
    return logits.numpy(), {name: tensor.numpy() for name, tensor in others.items()}


@pytest.mark.parametrize(
    ("kind", "trunk", "flags", "zipped"),
    [
        ("fopro", Reference.resnet, [], False),
        ("fopro", Reference.bcnn, [], True),
        ("mopro", convnet, TINY, False),
        ("retrained", convnet, TINY, True),
    ],
    ids=["resnet50", "bcnn", "mopro", "retrained"],
)
def test_import_gives_pytorchs_logits(torch, photos, tmp_path, kind, trunk, flags, zipped):
    images = [Image.open(io.BytesIO(data)).convert("RGB") for _, data in photos["test"][:12:6]]
    pixels = np.stack([FixedView("centre", 32, 0.875).of(image) for image in images])
    inputs = np.float32((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    path, run = tmp_path / "checkpoint.tar", tmp_path / "run"
    expected, others = write_checkpoint(
        torch, path, kind, trunk, torch.tensor(inputs).permute(0, 3, 1, 2), zipped=zipped
    )
    assert (
        main(["import-torch", str(path), f"--workdir={run}", *flags, "--config.image_size=32"]) == 0
    )
    logits = [output.logits for output in load_model(run).run(images, "")]
    assert np.abs(expected[0] - expected[1]).max() > 0.02
    np.testing.assert_allclose(logits, expected, atol=1e-3)

    if kind == "fopro":
        params, z = latest_params(run / "checkpoints"), others["projector"]
        hidden = 0 if trunk is Reference.bcnn else 2048

        def perceptron(name, x):
            return heads.Perceptron((hidden, others[name].shape[1])).apply(
                {"params": params[name]}, x
            )

        ours = {
            "projector": perceptron("projector", others["features"]),
            "reconstructor": perceptron("reconstructor", z),
            "auxiliary": heads.linear(params["auxiliary"], z),
            "relation": heads.relation(params["relation"], z, others["prototypes"]),
        }
        for name, output in ours.items():
            np.testing.assert_allclose(output, others[name], atol=1e-3, rtol=1e-3, err_msg=name)


@pytest.fixture
def checkpoint(torch, tmp_path):
    def write(kind="fopro", edit=None):
        write_checkpoint(torch, tmp_path / "a.tar", kind, convnet, torch.ones(1, 3, 8, 8), edit)
        return ["import-torch", str(tmp_path / "a.tar"), f"--workdir={tmp_path / 'run'}", *TINY]

    return write


def test_an_imported_run_evaluates_predicts_and_warm_starts(
    checkpoint, webfg, shrunk, tmp_path, capsys
):
    run, test = tmp_path / "run", webfg[1].removeprefix("--test=")
    assert main([*checkpoint(), f"--classes={test}"]) == 0
    capsys.readouterr()
    assert main(["evaluate", str(run), webfg[1], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["images"] == 18
    assert main(["predict", str(run), test]) == 0
    assert capsys.readouterr().out.count(".Kind ") == 2 * 18  # In each path and each label.

    # One step at a rate of 0 leaves the weights as the warm start gave them.
    settings = {"warm_start": run, "fopro.hidden_width": 2048, "optimizer.learning_rate": 0}
    settings |= {"epochs": (0.25, 0, 0, 0)}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    assert main(["train", *shrunk("web_car:1"), *flags, f"--workdir={tmp_path / 'next'}"]) == 0
    before, after = (latest_params(folder / "checkpoints") for folder in (run, tmp_path / "next"))
    after.pop("encoder", None)
    jax.tree.map(np.testing.assert_array_equal, before, after)
    encoders = (
        load_model(folder).encoders[0].variables["params"] for folder in (run, tmp_path / "next")
    )
    jax.tree.map(np.testing.assert_array_equal, *encoders)


def test_a_warm_start_takes_only_what_means_the_same(checkpoint, tmp_path):
    assert main(checkpoint("mopro")) == 0
    settings = {"warm_start": str(tmp_path / "run"), "encoder.name": "convnet", "method": "mopro"}
    numbers = tuple(map(str, range(CLASSES)))

    def taken(names=numbers, **changes):
        return load_warm_start(load_config("default", settings | changes), names).heads

    assert set(taken()) == {"classifier", "projector"}
    assert set(taken(numbers[::-1])) == {"projector"}
    assert not taken(method="fopro_paper")
    fresh = {"projector": {"Dense_0": np.zeros(3)}}
    assert inherit(fresh, taken()) == fresh
    with pytest.raises(FoproError, match="holds a convnet"):
        taken(**{"encoder.name": "resnet18"})
    with pytest.raises(FoproError, match="import-torch"):
        taken(warm_start=str(tmp_path / "a.tar"))


def shorten(key):
    return lambda state: state.update({key: state[key][..., :3]})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda state: state.pop("encoder_q.2.bn.running_var"), "'encoder_q.2.bn.running_var'"),
        (lambda state: state.pop("relation.fc2.weight"), "'relation.fc2.weight'"),
        (lambda state: state.pop("classifier.fc.weight"), "'classifier.fc.weight'"),
        (shorten("classifier.fc.weight"), "classifier.fc.weight has shape [6, 3]"),
        (shorten("projection.2.bias"), "projection.2.bias has shape [3]"),
        (lambda state: state.update(hook=print), "could run code"),
    ],
)
def test_a_fault_in_the_file_is_named(checkpoint, tmp_path, capsys, edit, message):
    assert main(checkpoint(edit=edit)) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_other_mistakes_are_named(checkpoint, shared, tmp_path, capsys):
    def refusal(*arguments):
        assert main(list(map(str, arguments))) == 2
        return capsys.readouterr().err

    command, file, *flags = checkpoint()
    assert "has 6 classes" in refusal(
        command, file, *flags, "--classes", shared("office31") / "test"
    )
    assert main([command, file, *flags]) == 0
    assert "--overwrite" in refusal(command, file, *flags)
    assert "has no classifier" in refusal(command, shared("mini_imagenet_conv4.pth"), *flags)
    (tmp_path / "a.tar").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in refusal(command, file, *flags)
