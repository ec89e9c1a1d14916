#include "evaluation/config/ultralytics.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "core/text_file.h"

namespace twinrun {
namespace {

// `path` is often that of the machine which trained the model, and Roboflow writes "../valid/images" for a folder
// beside the file.
fs::path validation_path(const Setting& file, const fs::path& folder) {
  const std::vector<Setting> entries = file.at("val").items();
  if (entries.size() != 1) file.at("val").fail("has several entries. Name one folder of pictures with --data");
  std::string name = entries.front().text();
  std::ranges::replace(name, '\\', '/');
  const fs::path root = file.find("path") != nullptr && file.at("path").is_scalar() ? file.at("path").text() : "";
  for (const fs::path& path :
       {folder / root / name, folder / name, folder / name.substr(name.starts_with("../") ? 3 : 0)}) {
    if (fs::exists(path)) return path.lexically_normal();
  }
  file.at("val").fail(
      fmt::format("is '{}', which is not beside the file or under its `path`. Name the pictures with --data", name));
}

// The labels lie where the last folder named "images" is named "labels", or else among the pictures.
fs::path labels_of(const fs::path& pictures) {
  std::string path = resolved(pictures) / "";
  const std::string_view images = "/images/";
  if (const size_t at = path.rfind(images); at != std::string::npos) path.replace(at, images.size(), "/labels/");
  return fs::is_directory(path) ? fs::path(path).parent_path() : pictures;
}

}  // namespace

bool is_ultralytics_file(const Setting& file) { return file.is_map() && file.find("names") != nullptr; }

bool is_yaml_path(const fs::path& path) { return extension_of(path) == ".yaml" || extension_of(path) == ".yml"; }

void apply_ultralytics_file(Recipe& recipe, const fs::path& path) {
  const Setting file = Setting::load(path);
  if (!is_ultralytics_file(file))
    fail_input("{} has no `names`, so it is not a data.yaml of Ultralytics. A configuration comes first, with no flag",
               path.string());
  if (file.find("kpt_shape") != nullptr)
    fail_input("{} is a dataset of poses, and only boxes are scored", path.string());
  if (recipe.classes.empty()) recipe.classes = ultralytics_classes(file);
  if (!recipe.task) recipe.task = Task::detection;
  const auto has_labels = [](const fs::path& pictures) {
    return fs::is_directory(pictures) && !files_in(labels_of(pictures), {".txt"}).empty();
  };
  if (!has_labels(recipe.data)) {
    recipe.data = validation_path(file, path.parent_path());
    if (!fs::is_directory(recipe.data)) {
      recipe.split = recipe.data;
      const std::vector<Line> lines = read_lines(recipe.split);
      recipe.data = (recipe.split.parent_path() / (lines.empty() ? "" : lines.front().text)).parent_path();
    }
  }
  if (!has_labels(recipe.data))
    fail_input(
        "{} leads to the pictures in {}, and there are no .txt files among them, or where \"images\" in that path "
        "is \"labels\". Give their folder with --labels, and this file under `classes`",
        path.string(), recipe.data.string());
  recipe.labels = labels_of(recipe.data);
}

}  // namespace twinrun
