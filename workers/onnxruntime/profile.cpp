#include "onnxruntime/profile.h"

#include <unistd.h>

#include "core/file.h"
#include "core/text.h"

namespace twinrun::ort {
namespace {

// The text between the next `open` and the `close` after it. `rest` then starts at that `close`.
std::string_view take_between(std::string_view& rest, std::string_view open, std::string_view close) {
  const size_t start = rest.find(open);
  const size_t end = start == rest.npos ? start : rest.find(close, start + open.size());
  if (end == rest.npos) fail_runtime("this release of ONNX Runtime writes its profile in a form that is not known");
  const std::string_view text = rest.substr(start + open.size(), end - start - open.size());
  rest.remove_prefix(end);
  return text;
}

}  // namespace

void start_profile(const Api& api, OrtSessionOptions* options) {
  api.check(api->EnableProfiling(options, (fs::temp_directory_path() / fmt::format("twinrun-{}", getpid())).c_str()));
}

std::vector<LayerTime> end_profile(const Api& api, OrtSession* session, size_t runs) {
  OrtAllocator* allocator = nullptr;
  char* name = nullptr;
  api.check(api->GetAllocatorWithDefaultOptions(&allocator));
  api.check(api->SessionEndProfiling(session, allocator, &name));
  const fs::path path = name;
  allocator->Free(allocator, name);
  const std::string trace = read_file(path);
  fs::remove(path);
  constexpr std::string_view suffix = "_kernel_time";
  std::map<std::string, LayerTime> layers;
  bool is_warm = false;
  // The trace is meant to be JSON, but ONNX Runtime does not escape the names of nodes in it.
  for (std::string_view rest = trace; rest.find(R"("dur" :)") != rest.npos;) {
    const double microseconds = parse_double(take_between(rest, R"("dur" :)", ",")).value_or(0);
    const std::string label(take_between(rest, R"("name" :")", R"(","args" : {)"));
    is_warm = is_warm || label == "model_run";
    if (!is_warm || !label.ends_with(suffix)) continue;
    const std::string op(take_between(rest, R"("op_name" : ")", "\""));
    LayerTime& layer = layers.try_emplace(label, label.substr(0, label.size() - suffix.size()), op).first->second;
    layer.seconds += microseconds * 1e-6 / static_cast<double>(runs);
  }
  std::vector<LayerTime> list;
  for (const auto& [label, layer] : layers) list.push_back(layer);
  return list;
}

}  // namespace twinrun::ort
