#include "execution/call_record.h"

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/json.h"

namespace twinrun {

CallRecord read_call_record(const Tensors& outputs) {
  const Tensor& text = at(outputs, calls_output);
  const Json trace = parse_json({reinterpret_cast<const char*>(text.data()), text.nbytes()}, "the record of calls");
  CallRecord record{.outputs = trace.at("outputs")};
  for (const Json& call : trace.at("calls")) {
    const std::string described = call.at("text");
    const size_t colon = described.find(": ");
    record.calls.push_back({.source = {described, call.at("file"), call.at("line")},
                            .function = described.substr(colon + 2, described.find('(', colon) - colon - 2),
                            .scope = described.substr(0, colon),
                            .reads = call.at("reads"),
                            .results = call.at("results"),
                            .from_shapes = call.value("from_shapes", false),
                            .is_view = call.value("is_view", false)});
  }
  return record;
}

}  // namespace twinrun
