#include "watch/calls.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "core/text.h"
#include "formats/npy.h"

namespace twinrun {
namespace {

std::string stem_of(Flow flow, size_t index) { return fmt::format("{}{}", flow == inward ? "in" : "out", index); }

void read_facts(WatchedCall& call) {
  const std::vector<std::string> words = split(read_file(call.folder / "about"), std::string_view("\0", 1));
  const std::map<std::string_view, std::string*> texts = {
      {"runtime", &call.runtime}, {"network", &call.network}, {"key", &call.key}, {"given", &call.given}};
  const std::map<std::string_view, fs::path*> paths = {
      {"model", &call.model}, {"library", &call.library}, {"python", &call.python}};
  const std::map<std::string_view, std::vector<std::string>*> lists = {
      {"input", &call.names[inward]}, {"output", &call.names[outward]}, {"unread", &call.unread}};
  for (size_t i = 0; i + 2 < words.size(); i += 2) {
    const std::string& key = words[i];
    const std::string& value = words[i + 1];
    if (texts.contains(key)) *texts.at(key) = value;
    if (paths.contains(key)) *paths.at(key) = value;
    if (lists.contains(key)) lists.at(key)->push_back(value);
    if (key == "taken") ++call.taken[value.starts_with("in") ? inward : outward];
    if (key == "precision") call.precision = parse_precision(value);
    if (key == "is_part") call.is_part = true;
  }
}

}  // namespace

Tensors WatchedCall::tensors(Flow flow) const {
  Tensors found;
  for (const std::string& name : names[flow])
    found.push_back({name, read_npy(folder / (stem_of(flow, found.size()) + ".npy"))});
  return found;
}

std::string WatchedCall::title() const {
  return !model.empty() ? model.filename().string() : !network.empty() ? network : "a model on " + runtime;
}

std::vector<WatchedCall> read_calls(const fs::path& run_folder, const WatchedCall& like) {
  std::vector<WatchedCall> calls;
  for (const auto& entry : fs::directory_iterator(run_folder / "calls")) {
    const auto number = parse_integer(entry.path().filename().native());
    if (!number || !fs::exists(entry.path() / "about")) continue;
    WatchedCall call = like;
    call.folder = entry.path();
    call.number = static_cast<size_t>(*number);
    read_facts(call);
    if (!call.names[outward].empty() || !call.unread.empty()) calls.push_back(std::move(call));
  }
  std::ranges::sort(calls, {}, &WatchedCall::number);
  return calls;
}

std::vector<WatchedCalls> by_network(const WatchedCalls& calls) {
  std::vector<WatchedCalls> networks;
  std::map<std::pair<std::string, std::string>, size_t> places;
  for (const auto& call : calls) {
    const auto [place, is_new] = places.try_emplace({call->runtime, call->network}, networks.size());
    (is_new ? networks.emplace_back() : networks[place->second]).push_back(call);
  }
  return networks;
}

void give_tensor(const fs::path& run_folder, const std::string& name, Flow flow, size_t index, const Tensor& tensor,
                 const Shape& own) {
  const fs::path folder = run_folder / "given" / name;
  fs::create_directories(folder);
  // Only a hook that makes a new tensor can take another shape, and only that looks for the second name.
  write_npy(folder / (stem_of(flow, index) + (tensor.shape() == own ? ".npy" : ".other.npy")), tensor);
}

}  // namespace twinrun
