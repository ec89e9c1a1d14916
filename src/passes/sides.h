// Opens and loads the two sides of each comparison.
#pragma once

#include <deque>

#include "passes/precisions.h"
#include "verdict/perturber.h"

namespace twinrun {

// A side while it is being opened and loaded. Bad input is thrown. A runtime's failure is kept in `error`, so that one
// back end cannot spoil the answers of the others.
struct PendingSide {
  std::string label;
  std::optional<ModelOnBackend> side;
  std::shared_ptr<Runner> runner;
  std::shared_ptr<Runner> rerun;         // A second load that keeps to the model's precision, if the first does not.
  std::shared_ptr<Runner> on_reference;  // Its model, on the reference's back end.
  std::optional<Failure> on_reference_error;  // That load broke down, as opposed to being refused.
  std::shared_ptr<Perturber> perturber;       // Of the reference.
  OwnPrecision own;                           // Of all its files, once it is loaded.
  std::optional<Failure> error;
  std::vector<std::string> notes;
  bool must_step = false;  // As a reference it goes token by token, however slow that is.

  void attempt(const std::function<void()>& step);
  void load();
  BackendReport report() const;
};

// The reference comes first, and each test side follows.
using Sides = std::deque<PendingSide>;

// Whether the test model is also run on the reference's back end, to tell the export from the runtime.
bool can_check_export(const ModelOnBackend& reference, const ModelOnBackend& test);
PendingSide open_side(const fs::path& model, const std::string& spec, bool is_reference, const Settings& settings);
Sides open_sides(const CompareOptions& options);
// Loads all at the same time, since a load keeps only one core busy, and calls `meanwhile`. The reference is made to
// keep to its model's precision, unless the user chose another.
void load_sides(Sides& sides, const Settings& settings, const std::function<void()>& meanwhile = {});
// Whether the reference and at least one test side are loaded.
bool can_run(const Sides& sides);
std::vector<Signature> signatures_of(const Sides& sides);
std::vector<fs::path> files_of(const Sides& sides);

// Both sides must be loaded.
Precisions precisions_of(const PendingSide& reference, const PendingSide& test);

}  // namespace twinrun
