version: 1
default: int8
layers:
  "conv": fp32
  "logits": int8
