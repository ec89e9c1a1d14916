#include "cli/arguments.h"
#include "core/fail.h"
#include "core/file.h"
#include "evaluation/dataset/plan.h"

namespace twinrun::cli {

bool is_configuration(const std::string& path) {
  const std::string extension = extension_of(path);
  return extension == ".yaml" || extension == ".yml" || extension == ".json";
}

void add_dataset_arguments(Arguments& arguments, DatasetOptions& options) {
  const auto take_first = [&](const std::string& text) {
    (is_configuration(text) ? options.config : options.model) = text;
  };
  const auto setting = [&](const char* key) {
    return
        [&options, key](const std::string& text) { options.overrides.push_back(fmt::format("{}: {:?}", key, text)); };
  };
  arguments.insert(
      arguments.end(),
      {
          {"CONFIG", "", "A configuration, twinrun's or Accuracy Checker's; or a model", take_first},
          {"--model", "FILE", "The model, in place of the configuration's",
           [&](const auto& text) { options.model = text; }},
          {"--data", "PATH", "A folder of samples, an array whose first axis counts them, or a file of texts",
           [&](const auto& text) { options.data = text; }},
          {"--labels", "PATH", "An array, a list, COCO's JSON, or a folder of label files",
           [&](const auto& text) { options.labels = text; }},
          {"--preset", "NAME",
           "imagenet, tsn, tsm, i3d, slowonly, slowfast, detr, yolov5, yolov8, yolox or pointpillars",
           setting("preset")},
          {"--task", "TASK",
           "classification, multi_label, video, detection, lidar, segmentation, language_model, text_classification, "
           "embedding or speech",
           setting("task")},
          {"--batch", "N", "The batch size of a model that leaves it free", setting("batch")},
          {"--limit", "N", "Only the first N samples", setting("limit")},
          {"--set", "'KEY: VALUE'", "Any line of a configuration",
           [&](const auto& text) { options.overrides.push_back(text); }, Count::repeated},
          {"--skip-bad", "", "Leave out and count the samples that cannot be read",
           [&](const auto&) { options.skip_bad = true; }, Count::flag},
          {"--definitions", "FILE", "Accuracy Checker: the dataset definitions",
           [&](const auto& text) { options.definitions = text; }},
          {"--source", "FOLDER", "Accuracy Checker: where the datasets' paths start",
           [&](const auto& text) { options.source = text; }},
          {"--entry", "WHICH", "Accuracy Checker: an entry's number, name or framework",
           [&](const auto& text) { options.entry = text; }},
      });
}

Command eval_command() {
  const auto options = std::make_shared<EvalOptions>();
  Command command{.name = "eval",
                  .summary = "Dataset accuracy of the deployed model, beside the original",
                  .examples =
                      "  twinrun eval net.onnx --data val/ --preset imagenet --on torch:model=net.pt2 --on openvino\n"
                      "  twinrun eval detector.yaml --max-drop 0.005 --out predictions/"};
  add_dataset_arguments(command.arguments, options->dataset);
  command.arguments.insert(
      command.arguments.end(),
      {
          {"--on", "BACKEND", "A back end; later ones are held against the first",
           [options](const auto& text) { options->backends.push_back(text); }, Count::repeated},
          {"--reference", "X", "Gate: a known value of the metric, to drop from",
           [options](const auto& text) { options->reference = number_from(text, "--reference", 0); }},
          {"--out", "FOLDER", "Save each prediction here; an interrupted run goes on from it",
           [options](const auto& text) { options->out = text; }},
          {"--dump-inputs", "FOLDER", "Save what the models get for the first samples",
           [options](const auto& text) { options->dump_inputs = text; }},
      });
  add_level_arguments(command.arguments, options->levels);
  add_contrast_arguments(command.arguments, options->contrast);
  add_shard_arguments(command, options->shard);
  command.cluster->check = [options] { make_plan(options->dataset); };
  add_text_model_arguments(command.arguments, options->settings);
  add_settings_arguments(command.arguments, options->settings);
  command.run = [options](const Progress& progress) {
    options->settings.progress = progress;
    return describe(eval(*options));
  };
  return command;
}

}  // namespace twinrun::cli
