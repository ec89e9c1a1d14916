// Opens and loads the two sides of each comparison.
#pragma once

#include <deque>

#include "comparison/conclusion.h"

namespace twinrun {

// A side while it is being opened and loaded. Bad input is thrown. A runtime's failure is kept in `error`, so that one
// back end cannot spoil the answers of the others.
struct PendingSide {
  std::string label;
  std::optional<ModelOnBackend> side;
  std::shared_ptr<Runner> runner;
  std::shared_ptr<Runner> rerun;         // A second load that keeps to the model's precision, if the first does not.
  std::shared_ptr<Runner> on_reference;  // Its model, on the reference's back end.
  std::optional<Failure> error;
  std::vector<std::string> notes;

  void attempt(const std::function<void()>& step);
  void load();
  // For a loaded reference: makes it keep to its model's precision, unless the user chose another.
  void prefer_full_precision();
  BackendReport report() const;
};

// The reference comes first, and each test side follows.
using Sides = std::deque<PendingSide>;

Sides open_sides(const CompareOptions& options);
std::vector<Signature> signatures_of(const Sides& sides);
std::vector<fs::path> files_of(const Sides& sides);

// Both sides must be loaded.
Precisions precisions_of(const PendingSide& reference, const PendingSide& test);
// Whether the noise must be measured on the test model. If its quantization cannot be perturbed, this changes
// `precisions` so that the reference imitates it.
bool needs_noise_of_test_model(Precisions& precisions, const ModelOnBackend& test);

}  // namespace twinrun
