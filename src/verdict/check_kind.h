// The table of checks. docs/compare.md describes each.
#pragma once

#include <array>
#include <string>

namespace twinrun {

// Results list them in this order.
enum class CheckKind {
  as_configured,   // The test side as the user gave it.
  full_precision,  // The test side again, made to compute in the model's precision after it chose a lower one.
  export_only,     // The test model on the reference's back end, which leaves the test side's runtime out.
  own_precision,   // The outputs of a model below fp32 that are computed in fp32 throughout.
  other_inputs,    // The test side on what seeded inputs lack: padded masks, flags that are false, and large values.
  classical,       // What the tensors of two converted classifiers cannot show.
  boxes,           // The detections that are decoded from a raw head.
  one_pass,        // The test side's steps against its own single pass over the same tokens.
  padded_batch,    // The test side on prompts alone against the same in a padded batch.
  divergence,      // What the test side's logits cost in probability.
  nodes,           // Each layer against its own rounding.
  yardstick,       // The outputs' error against that of a plain conversion.
  weights,         // The stored weights against the reference's.
  other_shapes,    // The test side on inputs of other sizes.
  // What ships beside the weights, against the reference's.
  config,
  tokenizer,
  chat_template,
  stop_tokens,
  pooling,
  processor,
  labels,
};

// The name in results.
inline std::string to_string(CheckKind kind) {
  constexpr std::array names = {
      "as_configured", "full_precision", "export",        "own_precision", "other_inputs", "classical", "boxes",
      "one_pass",      "padded_batch",   "divergence",    "nodes",         "yardstick",    "weights",   "other_shapes",
      "config",        "tokenizer",      "chat_template", "stop_tokens",   "pooling",      "processor", "labels"};
  return names.at(static_cast<size_t>(kind));
}

}  // namespace twinrun
