// Reads the inputs, outputs and operators of an OpenVINO IR file, without loading OpenVINO.
#pragma once

#include <map>

#include "core/file.h"
#include "twinrun/port.h"

namespace twinrun {

struct IrSummary {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<std::string, size_t> operators;
  Precision weights = Precision::fp32;  // OpenVINO's converter stores weights as fp16 by default.
  uint64_t weight_bytes = 0;            // How much of its .bin file it reads.
};

IrSummary read_ir_summary(const fs::path& path);

}  // namespace twinrun
