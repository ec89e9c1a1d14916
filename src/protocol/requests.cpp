#include "protocol/requests.h"

#include <algorithm>
#include <fstream>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"

namespace twinrun {
namespace {

double number_of(const Message& request, const std::string& key) {
  const auto found = std::ranges::find(request.options, key, &Option::first);
  const auto value = found == request.options.end() ? std::nullopt : parse_double(found->second);
  if (!value || !(*value >= 0) || *value > 1e15) fail_runtime("a request '{}' lacks the number {}", request.type, key);
  return *value;
}

Tensor tensor_of(const std::vector<double>& values) {
  return Tensor::copy_of(DType::float64, {std::ssize(values)}, values.data());
}

Tensors joined(std::vector<Tensors> runs) {
  Tensors all;
  for (Tensors& each : runs) std::ranges::move(each, std::back_inserter(all));
  return all;
}

double peak_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (double kilobytes = 0; word == "VmHWM:" && status >> kilobytes) return kilobytes * 1024;
  }
  return 0;
}

}  // namespace

Message run_all_request(const std::vector<Tensors>& inputs) {
  return {.type = "run_all", .options = {{"runs", std::to_string(inputs.size())}}, .tensors = joined(inputs)};
}

Message time_request(const Tensors& inputs, const TimingRequest& request) {
  return {.type = "time",
          .options = {{"runs", std::to_string(request.most_runs)},
                      {"most_s", fmt::format("{}", request.most_s)},
                      {"settle_s", fmt::format("{}", request.settle_s)},
                      {"in_flight", std::to_string(request.in_flight)}},
          .tensors = inputs};
}

Message profile_request(const Tensors& inputs, size_t runs) {
  return {.type = "profile", .options = {{"runs", std::to_string(runs)}}, .tensors = inputs};
}

Message step_request(const Tensors& inputs, const std::vector<StateLink>& links) {
  Message request{.type = "step", .tensors = inputs};
  for (const StateLink& link : links) {
    request.output_names.push_back(link.output);
    request.input_names.push_back(link.input);
  }
  return request;
}

std::optional<Tensors> answer(Session& session, const Message& request) {
  if (request.type == "reset") {
    session.reset();
    return Tensors{};
  }
  if (request.type == "step") {
    std::vector<StateLink> links;
    links.reserve(request.output_names.size());
    for (const std::string& output : request.output_names)
      links.push_back({output, request.input_names.at(links.size())});
    return session.step(request.tensors, links);
  }
  if (request.type != "run_all" && request.type != "time" && request.type != "profile") return std::nullopt;
  const auto count = [&](const char* key) { return std::max<size_t>(static_cast<size_t>(number_of(request, key)), 1); };
  if (request.type == "run_all") return joined(session.run_all(outputs_from(request.tensors, count("runs"))));
  if (request.type == "time") {
    const Timing timing = session.time(request.tensors, {count("runs"), number_of(request, "most_s"),
                                                         number_of(request, "settle_s"), count("in_flight")});
    return Tensors{{"runs_s", tensor_of(timing.runs_s)},
                   {"wall_s", tensor_of({timing.wall_s})},
                   {"peak_bytes", tensor_of({peak_bytes()})}};
  }
  Tensors layers;
  for (const LayerTime& layer : session.profile(request.tensors, count("runs")))
    layers.push_back({layer.kernel + "\n" + layer.name, tensor_of({layer.seconds})});
  return layers;
}

std::vector<Tensors> outputs_from(Tensors reply, size_t runs) {
  if (reply.size() % runs != 0)
    fail_runtime("{} came for {}; each run must have as many", counted(reply.size(), "tensor"), counted(runs, "run"));
  std::vector<Tensors> each(runs);
  for (size_t i = 0; i < reply.size(); ++i) each[i / (reply.size() / runs)].push_back(std::move(reply[i]));
  return each;
}

Timing timing_from(const Tensors& reply) {
  if (reply.size() != 3 ||
      std::ranges::any_of(reply, [](const NamedTensor& named) { return named.tensor.size() == 0; }))
    fail_runtime("the worker sent no times");
  const double peak = item(reply[2].tensor, 0);
  return {to_doubles(reply[0].tensor), item(reply[1].tensor, 0),
          peak > 0 ? std::optional(static_cast<uint64_t>(peak)) : std::nullopt};
}

std::vector<LayerTime> layer_times_from(const Tensors& reply) {
  std::vector<LayerTime> layers;
  for (const auto& [name, tensor] : reply)
    layers.push_back({name.substr(name.find('\n') + 1), name.substr(0, name.find('\n')), to_doubles(tensor).at(0)});
  return layers;
}

}  // namespace twinrun
