#include "execution/streaming.h"

#include <algorithm>
#include <atomic>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/text_file.h"
#include "execution/footprint.h"
#include "execution/memory_budget.h"
#include "graph/blocks.h"
#include "model/format.h"
#include "runtime/remote.h"

namespace twinrun {

struct Streaming {
  uint64_t room = 0;
  Progress progress;
  std::atomic<size_t> passes = 0;
};

namespace {

// A block and its perturbed copy must leave most of the budget to the test side. Larger blocks would gain nothing.
constexpr uint64_t blocks_in_budget = 8;
constexpr uint64_t largest_block_bytes = 256 << 20;
// A model that is streamed only on request would otherwise be one block.
constexpr uint64_t fewest_blocks = 4;

// The weights of a quantized checkpoint mean something only to the code that loads them.
bool has_plain_safetensors(const fs::path& folder) {
  const auto is_other = [](const fs::path& file) {
    return extension_of(file) != ".safetensors" && extension_of(file) != ".json";
  };
  const fs::path config = folder / "config.json";
  return is_transformers_folder(folder) && std::ranges::none_of(model_files(folder), is_other) &&
         (fs::exists(folder / "model.safetensors") || fs::exists(folder / "model.safetensors.index.json")) &&
         !parse_json(read_text(config), config.string()).contains("quantization_config");
}

bool can_stream(const ModelOnBackend& side) {
  const Capabilities capabilities = side.backend->capabilities();
  if (!side.memory || is_remote(side.spec)) return false;
  // Where the nodes run as they are written, a cut changes no result.
  if (side.graph)
    return capabilities.follows_graph && capabilities.maps_weight_files && side.derived_files && stored_bytes(side) > 0;
  return capabilities.streams_folder && has_plain_safetensors(side.model);
}

class BlockSession : public Session {
 public:
  BlockSession(const ModelOnBackend& side, LoadGraph load)
      : model_(side.onnx()), load_(std::move(load)), progress_(streaming_progress(side)) {
    blocks_ = graph::blocks_of(model_, std::min({side.memory->bytes() / blocks_in_budget, largest_block_bytes,
                                                 stored_bytes(side) / fewest_blocks}));
    std::vector<Port> inputs;
    for (const std::string& name : blocks_.front().inputs) inputs.push_back(model_.port(name));
    info_ = load_block(blocks_.front(), inputs)->info();
  }

  const SessionInfo& info() const override { return info_; }
  Tensors run(const Tensors& inputs) override { return run_all({inputs}).front(); }

  std::vector<Tensors> run_all(const std::vector<Tensors>& inputs) override {
    std::vector<Tensors> values = inputs;
    for (size_t index = 0; index < blocks_.size() && !values.empty(); ++index) {
      if (progress_) progress_(index, blocks_.size());
      run_block(blocks_[index], values);
      const std::set<std::string> needed = needed_after(index);
      for (Tensors& each : values)
        std::erase_if(each, [&](const NamedTensor& value) { return !needed.contains(value.name); });
    }
    for (Tensors& each : values) each = picked(each, names_of(model_.outputs()));
    return values;
  }

 private:
  static Tensors picked(const Tensors& values, const std::vector<std::string>& names) {
    const TensorIndex index(values);
    Tensors found;
    for (const std::string& name : names) found.push_back({name, index.at(name)});
    return found;
  }

  std::unique_ptr<Session> load_block(const graph::Boundary& block, const std::vector<Port>& inputs) const {
    std::vector<Port> outputs;
    for (const std::string& name : block.outputs) outputs.push_back({.name = name, .dtype = model_.port(name).dtype});
    return load_(graph::cut(model_, block.nodes, inputs, outputs));
  }

  void run_block(const graph::Boundary& block, std::vector<Tensors>& values) const {
    std::vector<Tensors> fed;
    for (const Tensors& each : values) fed.push_back(picked(each, block.inputs));
    std::vector<Port> ports;
    for (const NamedTensor& input : fed.front()) ports.push_back({.name = input.name, .dtype = input.tensor.dtype()});
    const std::unique_ptr<Session> session = load_block(block, ports);
    for (size_t run = 0; run < fed.size(); ++run)
      std::ranges::move(session->run(fed[run]), std::back_inserter(values[run]));
  }

  std::set<std::string> needed_after(size_t index) const {
    std::set<std::string> names;
    for (const Port& port : model_.outputs()) names.insert(port.name);
    for (const graph::Boundary& later : std::span(blocks_).subspan(index + 1))
      names.insert(later.inputs.begin(), later.inputs.end());
    return names;
  }

  graph::Model model_;
  LoadGraph load_;
  std::function<void(size_t, size_t)> progress_;
  std::vector<graph::Boundary> blocks_;
  SessionInfo info_;
};

}  // namespace

ModelOnBackend streamed_beyond(ModelOnBackend side, uint64_t room, const Progress& progress) {
  const auto asked = side.spec.option("stream");
  if (asked == "off") return side;
  if (can_stream(side)) {
    side.streaming = std::make_shared<Streaming>(asked ? 0 : room, progress);
  } else if (asked) {
    fail_input(
        "{} cannot stream {}. That takes an ONNX model with opt=none whose weights are initializers, or a transformers "
        "folder of safetensors that runs as it was saved, on this machine's processor",
        side.label, side.model.string());
  }
  return side;
}

bool is_streamed(const ModelOnBackend& side) { return side.streaming && whole_bytes(side) > side.streaming->room; }

std::function<void(size_t, size_t)> streaming_progress(const ModelOnBackend& side) {
  if (!side.streaming || !side.streaming->progress) return {};
  return [streaming = side.streaming, last = SIZE_MAX, pass = size_t{0}](size_t done, size_t total) mutable {
    if (done < std::exchange(last, done)) pass = ++streaming->passes;
    streaming->progress(fmt::format("Streaming the reference, pass {}:", pass), 100 * done / std::max<size_t>(total, 1),
                        100);
  };
}

std::unique_ptr<Session> open_in_blocks(const ModelOnBackend& side, LoadGraph load) {
  return std::make_unique<BlockSession>(side, std::move(load));
}

}  // namespace twinrun
