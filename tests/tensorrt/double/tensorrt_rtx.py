"""The real TensorRT-RTX, which parses and builds without a GPU, with the double in place of its runtime."""

import tensorrt_rtx_bindings as real
from tensorrt_rtx_bindings import *  # noqa: F403

import driver_double
from bindings_double import record
from engine_double import Runtime, make_plan  # noqa: F401

driver_double.install()
__version__ = real.__version__
_models = {}


class OnnxParser(real.OnnxParser):
    def __init__(self, network, logger):
        real.OnnxParser.__init__(self, network, logger)
        self._key = id(network)

    def parse_from_file(self, path):
        parsed = real.OnnxParser.parse_from_file(self, path)
        _models[self._key] = path
        return parsed


class Builder(real.Builder):
    def create_optimization_profile(self):
        self._profile = real.Builder.create_optimization_profile(self)
        return self._profile

    def build_serialized_network(self, network, config):
        """Builds the real engine. Only a GPU could run that, so the double's engine for the same model is returned."""
        built = real.Builder.build_serialized_network(self, network, config)
        if built is None:
            return None
        inputs = [network.get_input(index) for index in range(network.num_inputs)]
        record(event="real build", bytes=built.nbytes, types=sorted({layer.type.name for layer in network}))
        read = {False: self._profile.get_shape, True: self._profile.get_shape_input}
        profile = {each.name: [list(sizes) for sizes in read[each.is_shape_tensor](each.name)] for each in inputs}
        return make_plan(_models[id(network)], [profile])
