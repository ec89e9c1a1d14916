#include "checks/shipped/finding.h"

#include <future>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/text.h"
#include "core/text_file.h"

namespace twinrun {
namespace {

constexpr size_t most_named_settings = 3;
constexpr size_t most_setting_bytes = 60;

void add_differences(const Json& reference, const Json& test, const std::string& path,
                     std::vector<std::string>& found) {
  if (reference.is_object() && test.is_object() && reference.value("type", Json()) == test.value("type", Json())) {
    Json keys = reference;
    keys.update(test);
    for (const auto& item : keys.items())
      add_differences(reference.value(item.key(), Json()), test.value(item.key(), Json()),
                      path + (path.empty() ? "" : ".") + item.key(), found);
  } else if (reference != test && found.size() < most_named_settings) {
    found.push_back(fmt::format("{} is {}, and {} in the reference", path,
                                shortened(dump_json(test), most_setting_bytes),
                                shortened(dump_json(reference), most_setting_bytes)));
  }
}

}  // namespace

TextCodec& ShippedPair::codec(size_t side) {
  if (side == 0 && borrowed_ != nullptr) return *borrowed_;
  std::optional<TextCodec>& codec = codecs_[side];
  return codec ? *codec : codec.emplace(folders_[side], settings_, sides_);
}

std::string ShippedPair::advice(const std::string& for_folder) const {
  if (!sides_[1].held) return for_folder;
  return sides_[1].backend->capabilities().is_served
             ? "Look at the server's settings, and at the file that it has loaded."
             : "Convert the model again from the original's folder, with a converter as new as the runtime. If that "
               "changes nothing, the runtime itself differs.";
}

std::array<Json, 2> ShippedPair::ask(const std::string& question, const Json& argument) {
  auto of_test = std::async(std::launch::async, [&] { return codec(1).ask(question, argument); });
  return {codec(0).ask(question, argument), of_test.get()};
}

Json ShippedPair::read(size_t side, const std::string& name) const {
  const fs::path file = folders_[side] / name;
  Json json = fs::exists(file) ? parse_json(read_text(file), file.string()) : Json::object();
  if (!json.is_object()) fail_input("{} holds no JSON object. Save it again", file.string());
  return json;
}

std::string shown(const Json& value) {
  constexpr size_t most_shown_bytes = 160;
  return shortened(dump_json(value), most_shown_bytes);
}

std::string differing_settings(const Json& reference, const Json& test) {
  std::vector<std::string> found;
  add_differences(reference, test, "", found);
  return join(found, "; ");
}

}  // namespace twinrun
