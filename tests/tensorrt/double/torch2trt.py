"""A double of torch2trt's module, with the same saved state. Its engine is a factor, written as text."""

import torch


class TRTModule(torch.nn.Module):
    def __init__(self, engine=None, input_names=None, output_names=None):
        super().__init__()
        self.engine, self.input_names, self.output_names = engine, input_names, output_names

    def _save_to_state_dict(self, state, prefix, keep_vars):
        flattener = {"schema": (0,), "size": 1}
        state[prefix + "engine"] = bytearray(self.engine)
        state[prefix + "input_names"], state[prefix + "output_names"] = self.input_names, self.output_names
        state[prefix + "input_flattener"], state[prefix + "output_flattener"] = flattener, flattener

    def _load_from_state_dict(self, state, prefix, *rest):
        self.engine, self.input_names = bytes(state[prefix + "engine"]), state[prefix + "input_names"]

    def forward(self, *inputs):
        return inputs[0] * float(self.engine)
