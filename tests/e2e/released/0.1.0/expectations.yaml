version: 1
backends:
  "ort":
    "wrong": {stage: compare, how: mismatch, reason: "logits: the error is 3,000,000 x what fp32 rounding explains; up to 10 x matches"}
