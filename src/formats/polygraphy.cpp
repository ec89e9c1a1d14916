#include "formats/polygraphy.h"

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/json.h"
#include "formats/digest.h"
#include "formats/npy.h"

namespace twinrun {
namespace {

Tensor read_array(const Json& value, const std::string& source) {
  if (value.contains("values")) return read_array(value["values"], source);
  if (value.contains("tensor")) {
    fail_input("{} is a pickled PyTorch tensor, which is never loaded. Have the runner return NumPy arrays", source);
  }
  const auto bytes = decode_base64(value.at("array").get_ref<const std::string&>());
  if (!bytes || bytes->starts_with("PK")) {
    fail_input(
        "{} is not a .npy in base64: the file is damaged, or from an old Polygraphy. Save it with a current release",
        source);
  }
  return parse_npy(*bytes, source);
}

Tensors read_iteration(const Json& arrays, const fs::path& path) {
  Tensors tensors;
  for (const auto& [name, value] : arrays.get_ref<const Json::object_t&>()) {
    tensors.push_back({name, read_array(value, fmt::format("'{}' in {}", name, path.string()))});
  }
  return tensors;
}

}  // namespace

std::vector<PolygraphyRun> read_polygraphy(const fs::path& path) {
  const Json document = parse_json(read_file(path), path.string());
  std::vector<PolygraphyRun> runs;
  try {
    if (document.is_array()) {
      runs.emplace_back();
      for (const Json& iteration : document) runs.back().iterations.push_back(read_iteration(iteration, path));
      return runs;
    }
    for (const Json& run : document.at("lst")) {
      runs.push_back({.runner = run.at(0)});
      for (const Json& iteration : run.at(1))
        runs.back().iterations.push_back(read_iteration(iteration.at("outputs"), path));
    }
  } catch (const Json::exception& error) {
    fail_input("{} is JSON, but not from Polygraphy's --save-inputs or --save-outputs ({}). Save other data as .npz",
               path.string(), error.what());
  }
  return runs;
}

}  // namespace twinrun
