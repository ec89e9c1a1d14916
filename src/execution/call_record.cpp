#include "execution/call_record.h"

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/json.h"
#include "core/number_format.h"
#include "core/text.h"

namespace twinrun {

double weight_steps_from(const Json& stated) {
  if (!stated.is_string()) return stated.get<double>();
  const NumberFormat* format = find_number_format(stated.get<std::string>());
  return format != nullptr ? format->usual_steps() : 0;
}

Tensors asking_for_calls(Tensors extras, const std::vector<std::string>& wanted) {
  const std::string names = join(wanted, "\n");
  extras.push_back({std::string(calls_output), Tensor::copy_of(DType::uint8, {std::ssize(names)}, names.data())});
  return extras;
}

CallRecord read_call_record(const Tensors& outputs) {
  const Tensor& text = at(outputs, calls_output);
  const Json trace = parse_json({reinterpret_cast<const char*>(text.data()), text.nbytes()}, "the record of calls");
  CallRecord record{.outputs = trace.at("outputs"), .kept = trace.value("kept", std::vector<std::string>())};
  for (const Json& call : trace.at("calls")) {
    const std::string described = call.at("text");
    const size_t colon = described.find(": ");
    record.calls.push_back({.source = {described, call.at("file"), call.at("line")},
                            .function = described.substr(colon + 2, described.find('(', colon) - colon - 2),
                            .scope = described.substr(0, colon),
                            .name = call.value("name", described.substr(0, described.find('(', colon))),
                            .reads = call.at("reads"),
                            .results = call.at("results"),
                            .from_shapes = call.value("from_shapes", false),
                            .is_view = call.value("is_view", false),
                            .has_weights = call.value("has_weights", false),
                            .weight_steps = weight_steps_from(call.value("weight_steps", Json(0))),
                            .rounds_reads = call.value("rounds_reads", false),
                            .range = call.value("range", std::vector<double>())});
  }
  return record;
}

}  // namespace twinrun
