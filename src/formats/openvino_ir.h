// What an OpenVINO IR file says about itself. Running it is left to OpenVINO.
#pragma once

#include <map>

#include "core/file.h"
#include "twinrun/port.h"

namespace twinrun {

struct IrSummary {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<std::string, size_t> operators;
  Precision weights = Precision::fp32;  // The converter stores them as fp16 unless it is told not to.
};

IrSummary read_ir_summary(const fs::path& path);

}  // namespace twinrun
