"""Small ONNX models, written node by node."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16


def image(seed=0, batch=2):
    return np.random.default_rng(seed).random((batch, 3, 12, 12), np.float32)


class Net:
    """`net.Relu(x)` adds a node and returns its output, which has the node's name. Arrays become weights."""

    def __init__(self, seed=0, opset=17):
        self.random = np.random.default_rng(seed)
        self.graph = helper.make_graph([], "net", [], [])
        self.opsets = {"": opset}
        self.functions = []

    def input(self, name, shape, dtype=np.float32):
        self.graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        )
        return name

    def weight(self, *shape):
        return self.random.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:]) or 1))

    def _name_of(self, value):
        if isinstance(value, str):
            return value
        name = f"weight{len(self.graph.initializer)}"
        self.graph.initializer.append(
            numpy_helper.from_array(np.float32(value) if type(value) is float else np.asarray(value), name)
        )
        return name

    def __getattr__(self, op):
        def add(*inputs, name=None, outputs=1, **attributes):
            name = name or f"{op}{len(self.graph.node)}"
            results = [name] if outputs == 1 else [f"{name}_{index}" for index in range(outputs)]
            self.graph.node.append(
                helper.make_node(op, [self._name_of(each) for each in inputs], results, name, **attributes)
            )
            self.opsets.setdefault(attributes.get("domain", ""), 1)
            return name if outputs == 1 else results

        return add

    def conv(self, x, inputs, outputs, name=None):
        return self.Conv(x, self.weight(outputs, inputs, 3, 3), self.weight(outputs) / 4, pads=[1] * 4, name=name)

    def norm(self, x, channels, name=None):
        scale, variance = (self.random.uniform(0.5, 1.5, channels).astype(np.float32) for _ in range(2))
        return self.BatchNormalization(
            x, scale, self.weight(channels) / 4, self.weight(channels) / 4, variance, name=name
        )

    def swish(self, x):
        """The call of a local function."""
        body = [helper.make_node("Sigmoid", ["x"], ["gate"]), helper.make_node("Mul", ["x", "gate"], ["y"])]
        self.functions.append(helper.make_function("local", "Swish", ["x"], ["y"], body, [helper.make_opsetid("", 17)]))
        return self.Swish(x, domain="local", name="call")

    def ending(self, *outputs):
        self.outputs = outputs
        return self

    def model(self):
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        model = helper.make_model(self.graph, opset_imports=opsets, ir_version=9, functions=self.functions)
        inferred = {value.name: value for value in onnx.shape_inference.infer_shapes(model).graph.value_info}
        unknown = onnx.TensorProto.FLOAT, None
        model.graph.output.extend(
            inferred.get(name) or helper.make_tensor_value_info(name, *unknown) for name in self.outputs
        )
        return model

    def save(self, path):
        onnx.save(self.model(), path)
        return path


def features(net, x=None):
    """[batch, 6, 12, 12], from a block with a residual branch."""
    x = net.Relu(
        net.norm(net.conv(x or net.input("image", ["batch", 3, 12, 12]), 3, 6, "stem"), 6, "stem_norm"),
        name="stem_relu",
    )
    branch = net.conv(net.Tanh(net.conv(x, 6, 6, "inner"), name="tanh"), 6, 6, "outer")
    return net.LeakyRelu(net.Add(x, branch, name="join"), alpha=0.1, name="leaky")


def logits(net, x=None):
    pooled = net.AveragePool(features(net, x), kernel_shape=[3, 3], strides=[3, 3], pads=[1] * 4, name="pool")
    return net.Gemm(net.Flatten(pooled, name="flat"), net.weight(10, 96), net.weight(10), transB=1, name="logits")


def classifier(finish=lambda net, y: y, body=logits):
    net = Net()
    results = finish(net, body(net))
    return net.ending(*([results] if isinstance(results, str) else results))


def detector():
    """Pixel coordinates and scores in one tensor, as YOLO has them."""
    net = Net()
    x = features(net)
    boxes, scores = net.Mul(net.Sigmoid(net.conv(x, 6, 4)), 640.0), net.Sigmoid(net.conv(x, 6, 5))
    return net.ending(net.Concat(boxes, scores, axis=1, name="head"))


def recurrent(path, leak=1.0):
    """Its first step is right whatever `leak` is, since the state is then zero."""
    net = Net()
    chunk, state = net.input("chunk", [1, 8]), net.input("state", ["batch", 6])
    kept = net.MatMul(net.Mul(state, leak, name="leak"), net.weight(6, 6))
    new = net.Tanh(net.Add(net.MatMul(chunk, net.weight(8, 6)), kept), name="stateN")
    return net.ending(net.MatMul(new, net.weight(6, 3), name="score"), new).save(path)


def random_net(seed, steps):
    """A branching graph of feature maps, in which every node reaches the output."""
    net = Net(seed)
    values = [net.conv(net.input("image", ["batch", 3, 12, 12]), 3, 4)]

    def split_and_swap(x, _):
        return net.Concat(*reversed(net.Split(x, axis=1, outputs=2)), axis=1)

    def there_and_back(x, _):
        return net.Reshape(net.Softsign(net.Flatten(x)), net.Shape(x))

    makers = [
        lambda x, _: net.conv(x, 4, 4),
        lambda x, _: net.Relu(net.norm(net.conv(x, 4, 4), 4)),
        lambda x, _: net.LeakyRelu(x, alpha=0.2),
        lambda x, _: net.Tanh(x),
        lambda x, y: net.Mul(net.Add(x, y), 0.7),
        lambda x, y: net.Mul(x, net.Sigmoid(y)),
        lambda x, _: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
        lambda x, _: net.Mul(net.Softmax(x, axis=1), 3.0),
        lambda x, _: net.InstanceNormalization(x, np.ones(4, np.float32), net.weight(4)),
        split_and_swap,
        there_and_back,
    ]
    for _ in range(steps):
        x, y = (values[-1 - int(net.random.integers(min(len(values), 4)))] for _ in range(2))
        values.append(makers[net.random.integers(len(makers))](x, y))
    read = {name for node in net.graph.node for name in node.input}
    return net.ending(net.Sum(*(value for value in values if value not in read), name="total"))


class Calibration:
    def __init__(self):
        self.samples = iter([{"image": image(seed)} for seed in range(8)])

    def get_next(self):
        return next(self.samples, None)


def convert(path, precision):
    """With ONNX Runtime's own tools."""
    target = f"{precision}.onnx"
    if precision == "fp16":
        onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=False), target)
    else:
        quantization.quantize_static(path, target, Calibration(), per_channel=True)
    return target


def answer(path):
    """A model's first output on one fixed sample, by ONNX Runtime alone."""
    sample = {"image": np.random.default_rng(0).standard_normal((1, 3, 12, 12), np.float32)}
    return onnxruntime.InferenceSession(path).run(None, sample)[0]
