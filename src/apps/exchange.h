// Runs one program again on the other's tensors, so that each later stage is judged on the same inputs.
#pragma once

#include "apps/pairing.h"

namespace twinrun {

// A program and what it did. A side that was saved has no program.
struct AppSide {
  std::optional<Program> program;
  Watched watched;
};

using AppSides = std::array<AppSide, 2>;

struct Exchange {
  size_t host = 1;  // The side that was run again.
  Watched watched;  // Its calls have the tensors that the program made, before they were replaced.
  PairedCalls paired;
  std::array<bool, 2> is_taken{};  // By Flow: each call went on with its partner's tensors.
  bool has_resized = false;        // Some of those had another shape than the program's own.
  std::string obstacle;            // Why not all were taken, as a clause.
};

// The test side is the host, unless it was saved, or only the reference takes the other's shapes. Without
// `with_outputs` only the inputs are replaced. The runs are made within `folder`.
Exchange exchange_tensors(const AppSides& sides, const PairedCalls& paired, const fs::path& folder, bool with_outputs);

}  // namespace twinrun
