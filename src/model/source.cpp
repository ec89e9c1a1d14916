#include "model/source.h"

#include <algorithm>
#include <array>

#include "core/environment.h"
#include "core/fail.h"
#include "core/text.h"
#include "core/url.h"
#include "model/folder.h"
#include "store/sources.h"

namespace twinrun {

store::Stored fetch_source(const std::string& source, const Settings& settings) {
  // The cache lies in the home folder, and a run on local files must work where there is none.
  const bool has_cache = !settings.cache_folder.empty() || from_environment("TWINRUN_CACHE") ||
                         from_environment("XDG_CACHE_HOME") || from_environment("HOME");
  if (!has_cache && !is_url(source)) return {source};
  const std::string hub_offline = lowercase(from_environment("HF_HUB_OFFLINE").value_or("0"));
  const store::Network network{
      .cache = store::Cache(settings.cache_folder),
      .offline = settings.offline || (source.starts_with("hf://") &&
                                      (std::ranges::count(std::array{"1", "on", "yes", "true"}, hub_offline) > 0)),
      .stall_s = std::min(settings.timeout_s, 60.0),
      .progress = settings.progress};
  return store::fetch(source, network, [&](const fs::path& model) -> std::vector<std::string> {
    const ModelFormat* format = format_of(model);
    if (format == nullptr || format->companions == nullptr) return {};
    return format->companions(model, store::file_name_of(source));
  });
}

// macOS adds a hidden file of metadata beside each file in an archive, with the same extension.
bool is_onnx_file(const fs::path& path) {
  return has_format(path, FormatKind::onnx) && !path.filename().native().starts_with('.');
}

fs::path model_in(const fs::path& folder, const std::string& source) {
  std::vector<std::string> found;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (is_onnx_file(entry.path())) found.push_back(entry.path().lexically_relative(folder));
  }
  std::ranges::sort(found);
  if (found.size() != 1)
    fail_input("{} should hold one ONNX model, and holds {}. Unpack it, and name the model", without_secrets(source),
               quoted_list(found));
  return folder / found.front();
}

store::Stored fetch_model(const std::string& source, const Settings& settings, const std::vector<FormatKind>& wanted) {
  if (is_hub_folder(source)) return {fetch_hub_folder(source, wanted, settings)};
  store::Stored stored = fetch_source(source, settings);
  if (stored.lease && fs::is_directory(stored.path)) stored.path = model_in(stored.path, source);
  return stored;
}

}  // namespace twinrun
