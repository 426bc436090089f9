"""ResNet and B-CNN in plain PyTorch, with torchvision's keys, and the precision of the peers."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import nn


def fastest_dtype():
    if torch.cuda.is_available():
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


class Unit(nn.Module):
    def __init__(self, inputs, width, stride, bottleneck):
        super().__init__()
        shapes = [(width, 3, stride), (width, 3, 1)]
        if bottleneck:
            shapes = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        self.outputs, self.layers, self.downsample = inputs, [], nn.Identity()
        for index, (outputs, size, step) in enumerate(shapes, 1):
            conv, norm = conv_bn(self.outputs, outputs, size, step)
            self.add_module(f"conv{index}", conv)
            self.add_module(f"bn{index}", norm)
            self.layers.append((conv, norm))
            self.outputs = outputs
        if inputs != self.outputs:
            self.downsample = nn.Sequential(*conv_bn(inputs, self.outputs, 1, stride))

    def forward(self, x):
        y = x
        for index, (conv, norm) in enumerate(self.layers):
            y = norm(conv(y.relu_() if index else y))
        return y.add_(self.downsample(x)).relu_()


def conv_bn(inputs, outputs, size, stride):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


def resnet(depths, bottleneck):
    conv, norm = conv_bn(3, 64, 7, 2)
    layers = OrderedDict(conv1=conv, bn1=norm, relu=nn.ReLU(True), maxpool=nn.MaxPool2d(3, 2, 1))
    inputs = 64
    for stage, depth in enumerate(depths):
        units = layers[f"layer{stage + 1}"] = nn.Sequential()
        for index in range(depth):
            units.append(Unit(inputs, 64 << stage, 2 if stage and not index else 1, bottleneck))
            inputs = units[-1].outputs
    layers.update(avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    return nn.Sequential(layers)


class BilinearCNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.features, inputs = nn.Sequential(), 3
        for width, depth in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
            if inputs > 3:
                self.features.append(nn.MaxPool2d(2))
            for _ in range(depth):
                self.features.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(True)])
                nn.init.kaiming_normal_(self.features[-2].weight)
                inputs = width

    def forward(self, images):
        x = self.features(images).flatten(2)
        return F.normalize(torch.sqrt((x @ x.mT).float() / x.shape[2] + 1e-5).flatten(1))


# How to build each, and its number of features.
ENCODERS = {
    "resnet18": (lambda: resnet((2, 2, 2, 2), bottleneck=False), 512),
    "resnet50": (lambda: resnet((3, 4, 6, 3), bottleneck=True), 2048),
    "bcnn": (BilinearCNN, 512 * 512),
}
