#include "evaluation/config/checker_file.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "formats/voc.h"
#include "model/format.h"
#include "runtime/built_ins.h"

namespace twinrun {
namespace {

// One combination of a model, a launcher and a dataset in the configuration.
struct Entry {
  std::string name;
  std::string framework;
  Setting launcher;
  Setting dataset;
};

// How twinrun runs one of Accuracy Checker's frameworks.
struct Framework {
  std::string backend;        // Empty for a framework that twinrun does not drive.
  bool takes_device = false;  // If not, the launcher's device must be the CPU.
};

Framework framework_named(const std::string& name) {
  const std::map<std::string, Framework> frameworks = {{"onnx_runtime", {"onnxruntime"}},
                                                       {"openvino", {"openvino", true}},
                                                       {"dlsdk", {"openvino", true}},
                                                       {"opencv", {"opencv"}}};
  return frameworks.contains(name) ? frameworks.at(name) : Framework{};
}

// Picks the entry that --entry names, or else the one whose framework suits the model. The choice matters, because a
// conversion to OpenVINO's IR may have folded some of the preprocessing into the model.
Entry choose_entry(const Setting& root, const CheckerPaths& paths, Recipe& recipe) {
  std::vector<Entry> entries;
  std::vector<std::string> labels;
  root.read({{"models"}});
  for (const Setting& model : root.at("models").items()) {
    model.read({{"name"}, {"launchers"}, {"datasets"}});
    for (const Setting& launcher : model.at("launchers").items()) {
      for (const Setting& dataset : model.at("datasets").items()) {
        entries.push_back({model.at("name").text(), launcher.at("framework").text(), launcher, dataset});
        labels.push_back(fmt::format("{} ({} on {})", entries.size(), entries.back().name, entries.back().framework));
      }
    }
  }
  if (entries.empty()) root.fail("lists no model with a launcher and a dataset");
  const std::string suited =
      format_of(paths.model) != nullptr ? default_backend(paths.model, false) : usual_runtime_spec;
  const auto fitness = [&](const Entry& entry) {
    const std::string backend = framework_named(entry.framework).backend;
    if (paths.entry.empty()) return backend == suited ? 2 : backend.empty() ? 0 : 1;
    return paths.entry == entry.name || paths.entry == entry.framework ||
                   parse_integer(paths.entry) == &entry - entries.data() + 1
               ? 1
               : 0;
  };
  const auto best = std::ranges::max_element(entries, {}, fitness);
  if (!paths.entry.empty() && fitness(*best) == 0)
    fail_input("--entry is '{}', and the entries are {}", paths.entry, join(labels, ", "));
  if (entries.size() > 1) {
    recipe.notes.push_back(fmt::format("This is entry {} of the configuration. --entry picks among {}.",
                                       best - entries.begin() + 1, join(labels, ", ")));
  }
  return *best;
}

void read_adapter(Recipe& recipe, const Setting& adapter) {
  const size_t kind =
      (adapter.is_map() ? adapter.at("type") : adapter).choice({"classification", "segmentation", "ssd", "yolox"});
  recipe.task = kind == 0 ? Task::classification : kind == 1 ? Task::segmentation : Task::detection;
  Decoding& decoding = recipe.decoding;
  if (kind >= 2)
    decoding = {.kind = kind == 2 ? Decoding::Kind::ssd : Decoding::Kind::yolox,
                .mapping = Decoding::Mapping::none,
                .transforms = std::vector<BoxTransform>()};
  if (!adapter.is_map()) return;
  const auto take_output = [&](const Setting& value) { decoding.output = value.text(); };
  // do_softmax and make_argmax are ignored: a softmax changes no ranking, and the output's shape tells a label map from
  // scores.
  const std::array<std::vector<Setting::Key>, 4> keys = {
      {{{"type"}, {"classification_output", take_output}, {"do_softmax"}},
       {{"type"}, {"make_argmax"}},
       {{"type"}},
       {{"type"}, {"output_name", take_output}, {"threshold", [&](const Setting& value) {
                                                   decoding.score_threshold = value.number(0, 1);
                                                 }}}}};
  adapter.read(keys[kind]);
}

void read_input(Recipe& recipe, const Setting& input) {
  const bool is_constant = input.at("type").choice({"input", "const_input"}) == 1;
  const auto take_layout = [&](const Setting& value) {
    recipe.channels_last = value.choice({"nchw", "nhwc", "ncdhw", "ndhwc"}) % 2 == 1;
  };
  input.read({{"name"}, {"type"}, {"value"}, {"layout", take_layout}});
  if (is_constant) recipe.fills[input.at("name").text()] = input.at("value").number(-1e18, 1e18);
}

fs::path find_model(const Entry& entry, const CheckerPaths& paths) {
  if (!paths.model.empty() && !fs::is_directory(paths.model)) return paths.model;
  if (const Setting* model = entry.launcher.find("model")) return paths.model / model->text();
  for (const FormatKind kind : {FormatKind::openvino_ir, FormatKind::onnx}) {
    fs::path model = paths.model / (entry.name + format_of(kind).extensions.front());
    if (fs::exists(model)) return model;
  }
  return {};
}

void read_launcher(Recipe& recipe, const Entry& entry, const CheckerPaths& paths) {
  const Framework framework = framework_named(entry.framework);
  std::string backend = framework.backend;
  const auto take_device = [&](const Setting& value) {
    if (framework.takes_device) backend += ":device=" + value.text();
    if (!framework.takes_device) value.choice({"cpu"});
  };
  const auto take_inputs = [&](const Setting& list) {
    for (const Setting& input : list.items()) read_input(recipe, input);
  };
  entry.launcher.read({{"framework"},
                       {"model"},
                       {"adapter"},
                       {"tags"},
                       {"device", take_device},
                       {"inputs", take_inputs},
                       {"batch", [&](const Setting& value) { recipe.batch = value.integer(1, 65536); }}});
  read_adapter(recipe, entry.launcher.at("adapter"));
  recipe.model = find_model(entry, paths);
  if (!backend.empty()) recipe.backends = {backend};
  if (backend.empty())
    recipe.notes.push_back(fmt::format(
        "twinrun does not drive {}; only that entry's data, transforms and metrics are used.", entry.framework));
}

void read_conversion(Recipe& recipe, const Setting& conversion, const fs::path& source) {
  const auto path_into = [&](fs::path& into) { return [&](const Setting& value) { into = source / value.text(); }; };
  const auto has = [&](const char* key, bool otherwise) {
    return conversion.find(key) != nullptr ? conversion.at(key).flag() : otherwise;
  };
  std::vector<Setting::Key> keys = {{"converter"}};
  const std::vector<std::string> converters = {"imagenet", "mscoco_detection", "voc_detection", "voc_segmentation",
                                               "clip_action_recognition"};
  const std::string& converter = converters[conversion.at("converter").choice(converters)];
  if (converter.starts_with("voc")) {
    recipe.classes = voc_classes();
    keys.insert(keys.end(), {{"imageset_file", path_into(recipe.split)}, {"images_dir", path_into(recipe.data)}});
  } else {
    keys.push_back({"annotation_file", path_into(recipe.labels)});
  }
  if (converter == "imagenet") {
    recipe.label_offset = has("has_background", false) ? 1 : 0;
    keys.push_back({"has_background"});
  } else if (converter == "mscoco_detection") {
    recipe.decoding.dataset_ids = has("use_full_label_map", false);
    recipe.decoding.first_class = has("has_background", false) && !has("use_full_label_map", false) ? 1 : 0;
    keys.insert(keys.end(), {{"has_background"}, {"use_full_label_map"}, {"sort_annotations"}});
  } else if (converter == "voc_detection") {
    recipe.decoding.dataset_ids = has("has_background", true);
    keys.insert(keys.end(), {{"has_background"}, {"annotations_dir", path_into(recipe.labels)}});
  } else if (converter == "voc_segmentation") {
    recipe.classes.insert(recipe.classes.begin(), "background");
    keys.push_back({"mask_dir", path_into(recipe.labels)});
  } else {
    ClipSet& clips = recipe.clip_set.emplace();
    recipe.task = Task::video;
    recipe.time_axis = true;
    keys.insert(
        keys.end(),
        {{"data_dir", path_into(recipe.data)},
         {"clips_per_video", [&](const Setting& value) { clips.clips_per_video = value.integer(2, 1024); }},
         {"clip_duration", [&](const Setting& value) { clips.duration = value.integer(1, 1024); }},
         {"temporal_stride", [&](const Setting& value) { clips.stride = value.integer(1, 1024); }},
         {"subset", [&](const Setting& value) { clips.subset = value.text(); }},
         {"num_samples", [&](const Setting& value) { clips.most_videos = static_cast<size_t>(value.integer(1)); }}});
  }
  conversion.read(keys);
}

std::optional<Setting> definition_of(const Setting& dataset, const CheckerPaths& paths) {
  fs::path file = paths.definitions;
  for (fs::path folder = fs::absolute(paths.config).parent_path(); file.empty() && folder != folder.root_path();
       folder = folder.parent_path()) {
    for (const char* name : {"dataset_definitions.yml", "data/dataset_definitions.yml"})
      file = fs::exists(folder / name) ? folder / name : file;
  }
  if (file.empty()) return std::nullopt;
  const Setting definitions = Setting::load(file);
  definitions.read({{"datasets"}});
  for (const Setting& each : definitions.at("datasets").items()) {
    if (each.at("name").text() == dataset.at("name").text()) return each;
  }
  return std::nullopt;
}

void read_dataset(Recipe& recipe, const Setting& dataset, const CheckerPaths& paths) {
  const std::optional<Setting> base = definition_of(dataset, paths);
  // `annotation` and `dataset_meta` are ignored, since they only name cached results of the annotation conversion.
  const std::vector<Setting::Key> keys = {{"name"},
                                          {"data_source"},
                                          {"reader"},
                                          {"annotation_conversion"},
                                          {"annotation"},
                                          {"dataset_meta"},
                                          {"segmentation_masks_source"},
                                          {"preprocessing"},
                                          {"postprocessing"},
                                          {"metrics"}};
  dataset.read(keys);
  if (base) base->read(keys);
  const auto find = [&](const char* key) {
    return dataset.find(key) != nullptr || !base ? dataset.find(key) : base->find(key);
  };
  if (find("annotation_conversion") == nullptr) {
    dataset.at("name").fail(
        fmt::format("is '{}', and no definition of it has an annotation_conversion. Give the file with --definitions; "
                    "pickled annotations are never loaded",
                    dataset.at("name").text()));
  }
  read_conversion(recipe, *find("annotation_conversion"), paths.source);
  if (const Setting* folder = find("data_source")) recipe.data = paths.source / folder->text();
  if (const Setting* folder = find("segmentation_masks_source")) recipe.labels = paths.source / folder->text();
  const bool as_pillow = find("reader") != nullptr && find("reader")->choice({"opencv_imread", "pillow_imread"}) == 1;
  recipe.colors = as_pillow ? Colors::rgb : Colors::bgr;
  recipe.apply_exif = !as_pillow;
  recipe.transforms.emplace();
  if (const Setting* list = find("preprocessing")) read_checker_preprocessing(recipe, *list);
  if (const Setting* list = find("postprocessing")) read_checker_postprocessing(recipe, *list);
  read_checker_metrics(recipe, find("metrics") != nullptr ? *find("metrics") : dataset.at("metrics"));
}

}  // namespace

bool is_checker_file(const Setting& root) {
  return root.find("models") != nullptr || root.find("evaluations") != nullptr;
}

Recipe read_checker_file(const Setting& root, const CheckerPaths& paths) {
  if (const Setting* custom = root.find("evaluations"))
    custom->fail("names an evaluator of Accuracy Checker's own, which is not supported");
  Recipe recipe;
  const Entry entry = choose_entry(root, paths, recipe);
  read_launcher(recipe, entry, paths);
  read_dataset(recipe, entry.dataset, paths);
  return recipe;
}

}  // namespace twinrun
