// Fits a converted model to its original, whose inputs and outputs may have other axes and another order.
#pragma once

#include "passes/sides.h"

namespace twinrun {

// Opens the samples in the layout that the reference takes, and adapts each converted test side to them. What was done
// goes into that side's notes. All sides must be loaded.
Samples open_and_adapt(Sides& sides, const CompareOptions& options);

// How far a converted model's outputs may differ from the original's.
struct OutputFreedom {
  bool may_move = false;   // Channels may move where the shapes show it.
  bool may_guess = false;  // They may also where the shapes do not.
  bool prefers_moved = false;
  bool may_reorder = false;
};

// Where each of the test side's outputs belongs, and how it must change to be like the reference's.
PortSources fit_outputs(const Tensors& reference, const Tensors& test, const Criteria& criteria,
                        const OutputFreedom& freedom);
std::vector<std::string> notes_on_outputs(const Tensors& test, const PortSources& sources);

}  // namespace twinrun
