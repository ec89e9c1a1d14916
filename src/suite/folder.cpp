#include "suite/folder.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"
#include "core/url.h"
#include "model/source.h"
#include "store/archive.h"
#include "store/sources.h"

namespace twinrun {
namespace {

constexpr int deepest_folder = 32;

using Cases = std::vector<std::pair<std::string, std::string>>;

bool is_data_set(const fs::path& path) {
  return path.filename().native().starts_with("test_data_set") && fs::is_directory(path);
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  for (const auto& entry : fs::directory_iterator(folder.empty() ? "." : folder)) {
    if (!entry.path().filename().native().starts_with('.')) entries.push_back(folder / entry.path().filename());
  }
  std::ranges::sort(entries, [](const fs::path& a, const fs::path& b) { return natural_less(a.native(), b.native()); });
  return entries;
}

// Some of ONNX's own cases have no model file. Their data.json names the model by a URL, or by a path from the top of
// the onnx package.
std::string source_in_data_json(const fs::path& folder) {
  const fs::path file = folder / "data.json";
  const Json json = fs::exists(file) ? parse_json(read_text(file), file.string()) : Json();
  std::string url = json.is_object() && json.value("url", Json()).is_string() ? json["url"] : "";
  for (fs::path top = resolved(folder); !url.empty() && !is_url(url) && top.has_relative_path();
       top = top.parent_path()) {
    if (fs::exists(top / url)) return top / url;
  }
  return url;
}

void add_cases(const fs::path& folder, const fs::path& name, Cases& cases) {
  if (std::distance(name.begin(), name.end()) > deepest_folder)
    fail_input("{} is more than {} folders deep. Does a link in it lead back?", folder.string(), deepest_folder);
  const std::vector<fs::path> entries = entries_of(folder);
  const bool has_data = std::ranges::any_of(entries, is_data_set);
  const auto models = std::ranges::count_if(entries, is_onnx_file);
  const std::string elsewhere = models == 0 ? source_in_data_json(folder) : "";
  if (!elsewhere.empty()) cases.emplace_back(name, elsewhere);
  // Test data without a model still make a case, which then fails. Skipping it would hide that the model is missing.
  if (has_data && models == 0 && elsewhere.empty()) cases.emplace_back(name, folder / "model.onnx");
  for (const fs::path& entry : entries) {
    const std::string file = entry.filename();
    if (fs::is_directory(entry)) {
      if (!is_data_set(entry)) add_cases(entry, name / file, cases);
    } else if (file == "model.onnx" || (is_onnx_file(entry) && has_data && models == 1)) {
      cases.emplace_back(name, entry);
    } else if (is_onnx_file(entry) || !store::archive_extension(file).empty()) {
      // The ONNX Model Zoo has each model twice: alone, and in an archive with its data.
      if (!is_onnx_file(entry) || !fs::exists(fs::path(entry).replace_extension(".tar.gz")))
        cases.emplace_back(name / case_name_of(entry), entry);
    }
  }
}

}  // namespace

Cases cases_in(const fs::path& folder) {
  Cases cases;
  add_cases(folder, "", cases);
  if (cases.empty())
    fail_input(
        "{} holds no case. A case is a folder with model.onnx and test_data_set_0, an archive of one, or an .onnx file",
        folder.string());
  return cases;
}

std::string case_name_of(const std::string& source) {
  if (fs::is_directory(source)) return (resolved(source) / "").parent_path().filename();
  const std::string name = store::file_name_of(source);
  const std::string packing = store::archive_extension(name);
  return packing.empty() ? fs::path(name).stem().string() : name.substr(0, name.size() - packing.size());
}

std::vector<fs::path> data_sets_of(const fs::path& model) {
  // The folder may hold thousands of models, so it is listed only after cheaper checks suggest that there are data.
  const fs::path folder = model.parent_path();
  const bool is_usual = model.filename() == "model.onnx";
  const auto has_set = [&](char digit) { return fs::exists(folder / (std::string("test_data_set_") + digit)); };
  if (!is_usual && (std::ranges::none_of(std::string_view("0123456789"), has_set) || fs::exists(folder / "model.onnx")))
    return {};
  std::vector<fs::path> entries = entries_of(folder);
  if (!is_usual && std::ranges::count_if(entries, is_onnx_file) > 1)
    fail_input("{} has several models beside its test data. Name the one that the data are for model.onnx",
               resolved(folder / ".").string());
  if (!is_usual && !is_onnx_file(model)) return {};
  std::erase_if(entries, [](const fs::path& entry) { return !is_data_set(entry); });
  return entries;
}

}  // namespace twinrun
