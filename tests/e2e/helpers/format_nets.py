"""A small network, and variants of it that each differ in one place. The tests name this file's functions as models."""

import inspect

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self, slope=0.1, mode="bilinear"):
        super().__init__()
        self.slope, self.mode = slope, mode
        self.stem, self.norm = nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16)
        self.depthwise, self.pointwise = nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.Conv2d(16, 16, 1)
        self.mask, self.head = nn.Conv2d(16, 2, 1), nn.Linear(16, 5)

    def forward(self, image):
        x = F.relu(self.norm(self.stem(image)))
        y = self.depthwise(x)
        y = F.leaky_relu(y, self.slope)
        x = x + self.pointwise(y)
        up = F.interpolate(x, scale_factor=2.0, mode=self.mode)
        return self.head(x.mean((2, 3))), self.mask(up)


def line_of(text):
    lines, first = inspect.getsourcelines(Net.forward)
    return first + next(index for index, line in enumerate(lines) if text in line)


def sound(**changes):
    torch.manual_seed(0)
    net = Net(**changes)
    for weight in net.parameters():
        if weight.ndim > 1:
            nn.init.kaiming_normal_(weight)
    net.norm.running_mean.normal_(0, 0.3)
    net.norm.running_var.uniform_(0.5, 2)
    return net.eval()


def other_slope():
    return sound(slope=0.3)


def near_slope():
    return sound(slope=0.16)


def clamped():
    net = sound()
    net.pointwise.register_forward_pre_hook(lambda _, inputs: inputs[0].clamp(max=1))
    return net


def flipped():
    net = sound()
    net.depthwise.weight.data = net.depthwise.weight.data.flip(-1, -2)
    return net


def two_faults():
    net = sound(mode="nearest")
    net.stem.weight.data = net.stem.weight.data.transpose(-1, -2).contiguous()
    return net


class Attention(nn.Module):
    def __init__(self, eps=1e-5, is_transposed=False):
        super().__init__()
        torch.manual_seed(0)
        self.is_transposed, self.norm = is_transposed, nn.LayerNorm(32, eps)
        self.query, self.key, self.value, self.out = (nn.Linear(32, 32) for _ in range(4))

    def forward(self, x):
        h = self.norm(x)
        q, k, v = (layer(h).view(1, 12, 4, 8).transpose(1, 2) for layer in (self.query, self.key, self.value))
        scores = q @ k.transpose(2, 3) * 0.7
        weights = (scores.transpose(2, 3) if self.is_transposed else scores).softmax(-1)
        return self.out((weights @ v).transpose(1, 2).reshape(1, 12, 32))


class Cube(nn.Module):
    """Its shapes are the same with the channels first or last, and so are those of its two outputs."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Conv2d(6, 6, 3, padding=1), nn.Conv2d(6, 6, 1)

    def forward(self, x):
        return self.first(x), self.second(x)


def cube():
    return Cube().eval()


def cube_in_other_order():
    net = cube()
    return lambda x: net(x)[::-1]


def cube_with_other_weights():
    net = cube()
    net.first.weight.data.neg_()
    return net


def cube_transposed():
    net = cube()
    return lambda x: [each.transpose(2, 3) for each in net(x)]


def mask_reshaped():
    """Its mask has the right shape, and holds its channels last."""
    net = sound()

    def model(image):
        scores, mask = net(image)
        return scores, mask.permute(0, 2, 3, 1).reshape(mask.shape)

    return model
