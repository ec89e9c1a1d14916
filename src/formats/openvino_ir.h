// Reads the inputs, outputs and operators of an OpenVINO IR file, without loading OpenVINO.
#pragma once

#include <map>
#include <set>

#include "core/file.h"
#include "twinrun/port.h"

namespace twinrun {

struct IrSummary {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<std::string, size_t> operators;
  // The element types of its weights, other than f32. OpenVINO's converter stores them as f16 by default.
  std::set<std::string> weight_formats;
  uint64_t weight_bytes = 0;  // How much of its .bin file it reads.
};

IrSummary read_ir_summary(const fs::path& path);

}  // namespace twinrun
