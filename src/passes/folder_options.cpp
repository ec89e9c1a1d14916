#include "passes/folder_options.h"

#include <algorithm>

#include "core/arrays.h"
#include "model/folder.h"
#include "sequence/prompts.h"
#include "sequence/shipped_files.h"
#include "sequence/state.h"
#include "verdict/pairing.h"

namespace twinrun {

CompareOptions for_folders(CompareOptions options, const Sides& sides) {
  if (!std::ranges::all_of(sides, [](const PendingSide& each) { return each.side.has_value(); })) return options;
  const auto side_of = [](const PendingSide& each) -> const ModelOnBackend& { return each.side.value(); };
  const fs::path& model = side_of(sides.front()).model;
  std::vector<InputPath>& paths = options.inputs.paths;
  if (paths.size() == 1 && options.sequence.prompts.empty() && !picture_prompts(paths.front().path).empty() &&
      (is_transformers_folder(model) || !parts_beside(model).empty())) {
    if (const ModelConfig config = read_model_config(model);
        config.generates && (config.has_encoder || config.image_token))
      options.sequence.prompts = std::exchange(paths, {}).front().path;
  }
  const auto gives_only_tokens = [&](const PendingSide& each) {
    return names_of(declared_ports(side_of(each)).outputs) == std::vector<std::string>{"last_hidden_state"};
  };
  if (is_transformers_folder(model) && folder_of(ShippedPart::pooling, model) &&
      std::all_of(sides.begin() + 1, sides.end(), gives_only_tokens))
    options.criteria.ignored_outputs.emplace_back(pooler_output);
  return options;
}

}  // namespace twinrun
