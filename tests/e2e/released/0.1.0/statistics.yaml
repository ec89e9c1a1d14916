# int8 covers low to high; min and max are what was seen.
version: 1
method: "minmax"
weight_bits: 7
samples: 18
model_sha256: "29716bd27541ac63a7b6e999905827936216c83230ea3b98ab943e540c5dc143"
tensors:
  "image": {low: -3.4577067, high: 3.4318032, min: -3.4577067, max: 3.4318032}
  "conv": {low: -2.3778758, high: 3.3172097, min: -2.3778758, max: 3.3172097}
  "leaky": {low: -0.23778759, high: 3.3172097, min: -0.23778759, max: 3.3172097}
  "flat": {low: -0.23778759, high: 3.3172097, min: -0.23778759, max: 3.3172097}
  "logits": {low: -1.7195394, high: 1.8087268, min: -1.7195394, max: 1.8087268}
