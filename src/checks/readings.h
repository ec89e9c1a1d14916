// What the checks of the layers and of the weights have measured, in the form that a result carries.
#pragma once

#include "layers/weights/inspection.h"

namespace twinrun {

// Adds one for each layer.
void add_readings(Check& check, const LayerReport& report);
// Adds one for each layer whose weights differ.
void add_readings(Check& check, const WeightReport& report);

}  // namespace twinrun
