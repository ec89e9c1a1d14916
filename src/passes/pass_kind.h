// Decides whether models are compared in one pass, over tokens, or over a stream.
#pragma once

#include "passes/sides.h"

namespace twinrun {

enum class PassKind {
  samples,  // Each sample is one call.
  tokens,   // Every side reads the reference's tokens, and keeps its own cache.
  stream,   // Every side gets the same chunks, and keeps its own state.
  saved,    // The outputs were recorded, and nothing can be run again.
};

// What the user has asked for, and what the models are. A fact about the models holds if it does for any side.
struct PassRequest {
  bool has_tensors = false;
  bool has_prompts = false;
  bool describes_one_pass = false;  // By tensors, shapes, fills or --vary-shapes.
  bool asks_for_steps = false;      // By --steps, --max-kl or --state.
  bool links_state = false;         // By --state.

  bool generates = false;  // It is a decoder with a cache, or its configuration says that it gives next tokens.
  bool reads_tokens = false;
  bool holds_state = false;  // Inside the runtime.
  bool has_state = false;    // There, or among its ports.
};

// Throws if the options contradict each other.
PassRequest request_of(const Sides& sides, const CompareOptions& options);
// Throws if steps are asked of a model that has none.
PassKind choose_pass(const PassRequest& request);

}  // namespace twinrun
