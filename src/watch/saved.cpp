#include "watch/saved.h"

#include <algorithm>
#include <map>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/json.h"
#include "core/text_file.h"
#include "data/provenance.h"
#include "describe/common_json.h"
#include "formats/digest.h"
#include "model/format.h"

namespace twinrun {
namespace {

constexpr const char* watch_format = "twinrun.watch";

bool lies_within(const fs::path& path, const fs::path& folder) {
  const fs::path relative = resolved(path).lexically_relative(resolved(folder));
  return !relative.empty() && *relative.begin() != "..";
}

// A saved run may come from anyone, so it never leads to a format that can hold code.
bool is_plain_model(const fs::path& model) {
  const ModelFormat* format = format_of(model);
  return format != nullptr && !format->holds_code && fs::is_regular_file(model);
}

// Returns the copy's place within the folder.
std::string copy_model(const fs::path& model, const fs::path& folder, size_t number) {
  if (lies_within(model, folder)) return resolved(model).lexically_relative(resolved(folder));
  const fs::path place = fs::path("models") / std::to_string(number);
  for (const fs::path& file : model_files(model)) {
    const fs::path copy = folder / place / file.lexically_relative(model.parent_path());
    if (!fs::exists(file) || !lies_within(copy, folder)) continue;
    fs::create_directories(copy.parent_path());
    fs::copy_file(file, copy, fs::copy_options::skip_existing);
  }
  return place / model.filename();
}

void require_same_files(const Json& saved, const fs::path& folder, const ProgramInputs& inputs) {
  const char* advice = "Give the very files that it was watched on";
  if (saved.size() != inputs.files.size())
    fail_input("{} was saved for {} inputs, and {} has {}. {}", folder.string(), saved.size(), inputs.path.string(),
               inputs.files.size(), advice);
  for (const Json& each : saved) {
    const fs::path* file = inputs.find(each.at("name"));
    if (file == nullptr || sha256(*file) != each.at("sha256").get<std::string>())
      fail_input("{} was saved for {}, which {} in {}. {}", folder.string(), each.at("name").get<std::string>(),
                 file == nullptr ? "is not" : "has other contents", inputs.path.string(), advice);
  }
}

}  // namespace

void save_watched(const fs::path& folder, const Watched& watched, const ProgramInputs& inputs) {
  Json json = {{"format", watch_format},     {"version", watch_version},
               {"command", watched.command}, {"provenance", json_of(this_machine())},
               {"inputs", Json::array()},    {"runs", Json::array()},
               {"models", Json::object()}};
  for (const fs::path& file : inputs.files)
    json["inputs"].push_back({{"name", file.filename()}, {"sha256", sha256(file)}});
  for (const WatchedRun& run : watched.runs) {
    json["runs"].push_back({{"input", run.input}, {"seen", run.seen}});
    for (const auto& entry : fs::directory_iterator(run.folder)) {
      if (entry.is_symlink()) fs::remove(entry.path());
    }
  }
  for (const auto& call : watched.calls) {
    if (!json["models"].contains(call->model) && is_plain_model(call->model))
      json["models"][call->model] = copy_model(call->model, folder, json["models"].size());
  }
  write_file(folder / watch_index, dump_json(json, 1) + "\n");
}

Watched open_watched(const fs::path& folder, const ProgramInputs& inputs) {
  const fs::path index = folder / watch_index;
  if (!fs::exists(index))
    fail_input("{} is a folder without {}. Give a command, or a folder that `twinrun watch` has saved", folder.string(),
               watch_index);
  const Json json = parse_json(read_text(index), index.string());
  try {
    if (json.at("format") != watch_format) fail_input("{} was not saved by `twinrun watch`", folder.string());
    if (json.at("version").get<int>() > watch_version)
      fail_input("{} has format version {}, and this twinrun reads up to {}. Upgrade twinrun", folder.string(),
                 json["version"].dump(), watch_version);
    require_same_files(json.at("inputs"), folder, inputs);
    Watched watched{json.at("command")};
    for (const Json& each : json.at("runs")) {
      const size_t number = watched.runs.size();
      const WatchedRun& run =
          watched.runs.emplace_back(each.at("input"), each.at("seen"), folder / fmt::format("{:06}", number));
      if (!fs::is_directory(run.folder / "calls"))
        fail_input("{} lacks {}. Copy the whole folder again", folder.string(), (run.folder / "calls").string());
      for (WatchedCall& call : read_calls(run.folder, {.run = number, .input = run.input})) {
        const fs::path model = folder / json.at("models").value(call.model.string(), "");
        call.model = lies_within(model, folder) && is_plain_model(model) ? model : fs::path();
        call.library = call.python = fs::path();
        watched.calls.push_back(std::make_shared<WatchedCall>(std::move(call)));
      }
    }
    if (watched.calls.empty()) fail_input("{} holds no call. Watch the program again", folder.string());
    return watched;
  } catch (const Json::exception& error) {
    fail_input("{} is damaged: {}. Watch the program again", index.string(), error.what());
  }
}

}  // namespace twinrun
