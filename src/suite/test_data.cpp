#include "suite/test_data.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"
#include "formats/onnx_tensor.h"
#include "metrics/statistics.h"
#include "model/source.h"

namespace twinrun {
namespace {

// The defaults of ONNX's test runner.
constexpr double onnx_default_atol = 1e-7;
constexpr double onnx_default_rtol = 1e-3;

Tensors read_numbered(const fs::path& folder, const char* role, const std::vector<Port>& ports,
                      const Settings& settings) {
  Tensors tensors;
  for (fs::path file; fs::exists(file = folder / fmt::format("{}_{}.pb", role, tensors.size()));)
    tensors.push_back(read_pb(lfs_pointer(file) ? fetch_source(file, settings).path : file));
  if (tensors.size() != ports.size())
    fail_input("{} has {} numbered from {}_0.pb, and the model has {}", folder.string(),
               counted(tensors.size(), "file"), role, counted(ports.size(), role));
  const bool by_name = std::ranges::is_permutation(names_of(tensors), names_of(ports));
  Tensors named;
  for (const Port& port : ports)
    named.push_back({port.name, by_name ? at(tensors, port.name) : tensors[named.size()].tensor});
  return named;
}

std::string difference_in(const Tensor& expected, const Tensor& got, const Tolerance& tolerance, bool check_types) {
  if (expected.shape() != got.shape() || (check_types && expected.dtype() != got.dtype()))
    return fmt::format("it is {}, and {} is expected", type_text(got), type_text(expected));
  const Bounds bounds = is_float(expected.dtype()) ? Bounds{*tolerance.atol, *tolerance.rtol} : Bounds{0, 0};
  const Statistics found = statistics(expected, got, bounds);
  if (found.out_of_bounds == 0) return "";
  const size_t worst = found.nonfinite_unequal > 0 ? found.first_nonfinite_unequal : found.max_abs_index;
  return fmt::format(
      "{} of {} elements {}; at {} it has {:.7g} for {:.7g}", found.out_of_bounds, found.count,
      is_float(expected.dtype()) ? fmt::format("are beyond atol {:g} + rtol {:g}", bounds.atol, bounds.rtol) : "differ",
      shape_text(unravel_index(worst, got.shape())), item(got, worst), item(expected, worst));
}

}  // namespace

DataSet read_data_set(const fs::path& folder, const graph::Model& model, const Settings& settings) {
  return {read_numbered(folder, "input", model.inputs(), settings),
          read_numbered(folder, "output", model.outputs(), settings)};
}

Tolerance tolerance_of(const fs::path& data_set, Tolerance given) {
  const fs::path file = data_set.parent_path() / "data.json";
  const Json json = fs::exists(file) ? parse_json(read_text(file), file.string()) : Json::object();
  const auto stated = [&](const char* key, double otherwise) {
    const Json value = json.is_object() ? json.value(key, Json(otherwise)) : Json();
    if (!value.is_number() || value < 0)
      fail_input("{} should be an object whose {} is a number of at least 0", file.string(), key);
    return value.get<double>();
  };
  return {given.atol.value_or(stated("atol", onnx_default_atol)),
          given.rtol.value_or(stated("rtol", onnx_default_rtol))};
}

std::string difference_from(const DataSet& expected, const Tensors& got, const Criteria& criteria, bool check_types) {
  const Tensors& outputs = expected.outputs;
  const auto is_ignored = [&](const NamedTensor& named) {
    return std::ranges::count(criteria.ignored_outputs, named.name) > 0;
  };
  if (std::ranges::all_of(outputs, is_ignored))
    fail_input("there is nothing to compare: the model has no outputs, or all are ignored");
  if (got.size() != outputs.size())
    return fmt::format("{} came, and the model has {}", counted(got.size(), "output"), outputs.size());
  const bool by_name = std::ranges::is_permutation(names_of(got), names_of(outputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_ignored(outputs[i])) continue;
    const std::string problem = difference_in(outputs[i].tensor, by_name ? at(got, outputs[i].name) : got[i].tensor,
                                              criteria.tolerance, check_types);
    if (!problem.empty()) return fmt::format("output '{}': {}", outputs[i].name, problem);
  }
  return "";
}

}  // namespace twinrun
