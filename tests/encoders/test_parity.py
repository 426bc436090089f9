"""Each encoder against PyTorch. The references spell out PyTorch's keys by themselves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from fopro_jax.encoders.registry import ENCODERS, create_encoder, from_torch, load_variables
from fopro_jax.encoders.transformer import bicubic_matrix


class Reference:
    """Forward passes in torch.nn.functional. Weights that `state` lacks are drawn when needed."""

    def __init__(self, torch, state=()):
        self.torch, self.f = torch, torch.nn.functional
        self.state = {key: torch.tensor(array) for key, array in dict(state).items()}
        self.generator = torch.Generator().manual_seed(0)

    def weight(self, key, *shape, centre=0.0, spread=0.2):
        if key not in self.state:
            self.state[key] = self.torch.empty(shape).uniform_(
                centre - spread, centre + spread, generator=self.generator
            )
        return self.state[key]

    def conv(self, x, key, width, size=3, stride=1, bias=False):
        spread = (5 / (x.shape[1] * size * size)) ** 0.5
        kernel = self.weight(f"{key}.weight", width, x.shape[1], size, size, spread=spread)
        bias = self.weight(f"{key}.bias", width) if bias else None
        return self.f.conv2d(x, kernel, bias, stride, size // 2)

    def bn(self, x, key):
        centres = {"running_mean": 0, "running_var": 1, "weight": 1, "bias": 0}
        weights = [self.weight(f"{key}.{k}", x.shape[1], centre=c) for k, c in centres.items()]
        return self.f.batch_norm(x, *weights)

    def conv_bn(self, x, key, index, *shape):
        return self.bn(self.conv(x, f"{key}conv{index}", *shape), f"{key}bn{index}")

    def resnet(self, x, depths=(3, 4, 6, 3), bottleneck=True, d=False):
        if d:
            x = self.bn(self.conv(x, "conv1.0", 32, 3, 2), "conv1.1").relu()
            x = self.bn(self.conv(x, "conv1.3", 32), "conv1.4").relu()
        x = self.conv(x, "conv1.6", 64) if d else self.conv(x, "conv1", 64, 7, 2)
        x = self.f.max_pool2d(self.bn(x, "bn1").relu(), 3, 2, 1)
        for stage, depth in enumerate(depths):
            for unit in range(depth):
                key, width = f"layer{stage + 1}.{unit}.", 64 << stage
                stride = 2 if stage and not unit else 1
                if bottleneck:
                    y = self.conv_bn(x, key, 1, width, 1).relu()
                    y = self.conv_bn(y, key, 2, width, 3, stride).relu()
                    y = self.conv_bn(y, key, 3, 4 * width, 1)
                else:
                    y = self.conv_bn(x, key, 1, width, 3, stride).relu()
                    y = self.conv_bn(y, key, 2, width)
                if unit == 0 and d:
                    x = self.f.avg_pool2d(x, stride, ceil_mode=True, count_include_pad=False)
                    x = self.conv(x, key + "downsample.1", 4 * width, 1)
                    x = self.bn(x, key + "downsample.2")
                elif x.shape != y.shape:
                    x = self.conv(x, key + "downsample.0", y.shape[1], 1, stride)
                    x = self.bn(x, key + "downsample.1")
                x = (x + y).relu()
        return x.mean((2, 3))

    def mobilenet(self, x):
        """Its shapes come from the weights."""
        f, weights = self.f, self.state

        def conv(x, key, stride=1):
            kernel = weights[f"{key}.weight"]
            groups, padding = x.shape[1] // kernel.shape[1], kernel.shape[2] // 2
            return f.conv2d(x, kernel, weights.get(f"{key}.bias"), stride, padding, 1, groups)

        x = f.hardswish(self.bn(conv(x, "conv_stem", 2), "bn1"))
        y = self.bn(conv(x, "blocks.0.0.conv_dw"), "blocks.0.0.bn1").relu()
        x = x + self.bn(conv(y, "blocks.0.0.conv_pw"), "blocks.0.0.bn2")
        for key in sorted(key[:11] for key in weights if "conv_pwl" in key):
            act = f.relu if key < "blocks.3" else f.hardswish
            stride = 2 if key.endswith(".0.") and key != "blocks.4.0." else 1
            y = act(self.bn(conv(x, key + "conv_pw"), key + "bn1"))
            y = act(self.bn(conv(y, key + "conv_dw", stride), key + "bn2"))
            if key + "se.conv_reduce.weight" in weights:
                gate = conv(y.mean((2, 3), keepdim=True), key + "se.conv_reduce").relu()
                y = y * f.hardsigmoid(conv(gate, key + "se.conv_expand"))
            y = self.bn(conv(y, key + "conv_pwl"), key + "bn3")
            x = x + y if x.shape == y.shape else y
        x = f.hardswish(self.bn(conv(x, "blocks.6.0.conv"), "blocks.6.0.bn1"))
        return f.hardswish(conv(x.mean((2, 3), keepdim=True), "conv_head")).flatten(1)

    def bcnn(self, x):
        widths = [64] * 2 + [128] * 2 + [256] * 3 + [512] * 6
        for at, width in zip([0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28], widths, strict=True):
            x = self.f.max_pool2d(x, 2) if at in (5, 10, 17, 24) else x
            x = self.conv(x, f"features.{at}", width, bias=True).relu()
        x = x.flatten(2)
        return self.f.normalize((x @ x.mT / x.shape[2] + 1e-5).sqrt().flatten(1))

    def resnet12(self, x, widths=(64, 160, 320, 640), layout="layer{}.0."):
        for stage, width in enumerate(widths, start=1):
            key = layout.format(stage)
            y = self.f.leaky_relu(self.conv_bn(x, key, 1, width), 0.1)
            y = self.f.leaky_relu(self.conv_bn(y, key, 2, width), 0.1)
            x = self.bn(self.conv(x, key + "downsample.0", width, 1), key + "downsample.1")
            x = self.f.max_pool2d(self.f.leaky_relu(x + self.conv_bn(y, key, 3, width), 0.1), 2)
        return x.mean((2, 3))

    def wrn(self, x):
        x = self.conv(x, "conv1", 16)
        for stage, width, stride in [(1, 160, 1), (2, 320, 2), (3, 640, 2)]:
            for unit in range(4):
                key = f"block{stage}.layer.{unit}."
                y = self.bn(x, key + "bn1").relu()
                x = x if unit else self.conv(y, key + "convShortcut", width, 1, stride)
                y = self.conv(y, key + "conv1", width, 3, 1 if unit else stride)
                x = x + self.conv(self.bn(y, key + "bn2").relu(), key + "conv2", width)
        return self.bn(x, "bn1").relu().mean((2, 3))


def random_images(height, width=None):
    return np.random.default_rng(0).standard_normal((2, height, width or height, 3), np.float32)


def channels_first(torch, images):
    return torch.tensor(images).permute(0, 3, 1, 2)


def assert_features(name, variables, images, expected):
    features = jax.jit(create_encoder(name).apply)(variables, images)
    np.testing.assert_allclose(features, expected, atol=1e-3 * min(1, float(expected.abs().max())))


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("resnet18", 64, {"depths": (2, 2, 2, 2), "bottleneck": False}),
        ("resnet50", 72, {}),
        ("resnet50d", 72, {"d": True}),  # 72 px gives the shortcuts odd sides to pool.
    ],
)
def test_pretrained_resnets(need, download, name, size, options):
    torch, images = need("torch"), random_images(size)
    reference = Reference(torch, safetensors.numpy.load_file(download(ENCODERS[name].repo)))
    expected = reference.resnet(channels_first(torch, images), **options)
    assert_features(name, load_variables(name, "pretrained", image_size=size), images, expected)


def test_pretrained_mobilenet(need, download):
    torch, images, name = need("torch"), random_images(97, 130), "mobilenetv3"
    reference = Reference(torch, safetensors.numpy.load_file(download(ENCODERS[name].repo)))
    expected = reference.mobilenet(channels_first(torch, images))
    assert_features(name, load_variables(name, "pretrained", image_size=96), images, expected)


@pytest.mark.parametrize(
    ("name", "size", "forward", "options"),
    [
        ("bcnn", 48, Reference.bcnn, {}),
        ("resnet12", 36, Reference.resnet12, {}),
        (
            "resnet12_narrow",
            36,
            Reference.resnet12,
            {"widths": (64, 128, 256, 512), "layout": "layer{}."},
        ),
        ("wrn28_10", 12, Reference.wrn, {}),
    ],
)
def test_drawn_weights(need, name, size, forward, options):
    torch, images = need("torch"), random_images(size)
    reference = Reference(torch)
    expected = forward(reference, channels_first(torch, images), **options)
    state = {f"module.{key}": tensor.numpy() for key, tensor in reference.state.items()}
    assert_features(name, from_torch(name, state, "module."), images, expected)


def test_conv4_reproduces_features_that_pytorch_extracted(shared):
    files = sorted(shared("mini_imagenet_sample").glob("test/*/*.jpg"))[::100]
    pixels = np.stack([np.asarray(Image.open(file).convert("RGB")) for file in files])
    images = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    variables = load_variables("conv4", str(shared("mini_imagenet_conv4.pth")), image_size=84)
    features = np.asarray(jax.jit(create_encoder("conv4").apply)(variables, images))
    stored = np.load(shared("mini_imagenet_conv4.npz"))["features"]  # float16, without file names.
    assert np.abs(features[:, None] - stored).max(axis=2).min(axis=1).max() < 5e-3


@pytest.fixture(scope="module")
def dinov2(download):
    download("facebook/dinov2-small")
    return load_variables("dinov2_small", "pretrained", image_size=224)


@pytest.mark.parametrize("sides", [(112, 112), (224, 224), (28, 70)])
def test_dinov2(need, download, dinov2, sides):
    torch, images = need("torch"), random_images(*sides)
    folder = download("facebook/dinov2-small", "config.json").parent
    with torch.no_grad():
        model = need("transformers").Dinov2Model.from_pretrained(folder)
        output = model(channels_first(torch, images), output_hidden_states=True)
        means = [model.layernorm(output.hidden_states[layer])[:, 1:].mean(1) for layer in (9, 11)]
    assert_features("dinov2_small", dinov2, images, torch.cat([output.pooler_output, *means], 1))
    if sides == (28, 70):
        assert_features("dinov2_small_cls", dinov2, images, output.pooler_output)


def test_dinov2_takes_the_state_dict_of_a_model_in_memory(need, download, dinov2):
    folder = download("facebook/dinov2-small", "config.json").parent
    state = need("transformers").Dinov2Model.from_pretrained(folder).state_dict()
    jax.tree.map(np.testing.assert_array_equal, from_torch("dinov2_small", state), dinov2)


def test_dinov2_in_bfloat16_points_the_same_way(dinov2):
    exact, rough = (
        np.asarray(
            jax.jit(create_encoder("dinov2_small", dtype=dtype).apply)(
                dinov2, random_images(28, 70)
            )
        )
        for dtype in (jnp.float32, jnp.bfloat16)
    )
    cosine = (exact * rough).sum(1) / np.linalg.norm(exact, axis=1) / np.linalg.norm(rough, axis=1)
    assert cosine.min() > 0.995


@pytest.mark.parametrize("target", [1, 8, 37, 48])
def test_bicubic_matrix(need, target):
    torch = need("torch")
    expected = torch.nn.functional.interpolate(
        torch.eye(37)[None, None], (target, 37), mode="bicubic"
    )
    np.testing.assert_allclose(bicubic_matrix(37, target), expected[0, 0], atol=1e-5)
