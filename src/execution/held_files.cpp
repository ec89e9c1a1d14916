#include "execution/held_files.h"

#include <nlohmann/json.hpp>

#include "core/json.h"
#include "execution/runner.h"

namespace twinrun {

HeldFiles::HeldFiles(const ModelOnBackend& side) {
  const SessionInfo info = load_held_files(side)->info();
  inputs_ = info.inputs.value_or(std::vector<Port>());
  output_ = info.settings.at("output");
  holds_state_ = info.settings.contains("state");
  const Json files = parse_json(info.settings.at("files"), side.label);
  for (const char* name :
       {"config.json", "generation_config.json", "tokenizer.json", "chat_template.jinja", "1_Pooling/config.json"}) {
    if (!files.contains(name)) continue;
    fs::create_directories((folder() / name).parent_path());
    write_file(folder() / name, dump_json(files.at(name)));
  }
}

std::unique_ptr<Session> load_held_files(const ModelOnBackend& side) {
  LoadRequest request{.model = side.model, .overrides = side.overrides};
  request.overrides.push_back(side.backend->capabilities().held_files.value_or(Option()));
  return load_session(side, request);
}

}  // namespace twinrun
