#include "cli/arguments.h"
#include "core/text.h"

namespace twinrun::cli {

void add_contrast_arguments(Arguments& arguments, Contrast& contrast) {
  arguments.insert(
      arguments.end(),
      {
          {"--max-drop", "D", "Gate: the most that the metric may fall below the first's; 0.01 is one point",
           [&](const auto& text) { contrast.max_drop = number_from(text, "--max-drop", 0, 1); }},
          {"--metric", "NAME", "The metric of the summary and the gate",
           [&](const auto& text) { contrast.metric = text; }},
          {"--bootstrap", "N", "Draws for the intervals (default: 1000)",
           [&](const auto& text) {
             contrast.bootstrap = static_cast<size_t>(integer_from(text, "--bootstrap", 0, 100'000));
           }},
      });
}

Command score_command() {
  const auto options = std::make_shared<ScoreOptions>();
  Command command{.name = "score",
                  .summary = "COCO or KITTI scores of predictions, and how much they drop",
                  .examples =
                      "  twinrun score coco instances.json torch.json tensorrt.json\n"
                      "  twinrun score kitti label_2/ predictions/"};
  command.arguments = {
      {"PROTOCOL", "", "coco or kitti", [options](const auto& text) { options->protocol = lowercase(text); },
       Count::required},
      {"TRUTH", "", "COCO's annotation file, or KITTI's folder of labels",
       [options](const auto& text) { options->truth = text; }, Count::required},
      {"PREDICTIONS", "", "Results files or folders; later ones are held against the first",
       [options](const auto& text) { options->predictions.emplace_back(text); }, Count::repeated},
      {"--iou-type", "TYPE", "COCO: bbox (default) or segm",
       [options](const auto& text) { options->iou_type = lowercase(text); }},
      {"--split", "FILE", "The pictures or frames to score, one on each line",
       [options](const auto& text) { options->split = text; }},
      {"--loose", "", "KITTI: overlaps of 0.5 and 0.25 for bev and 3d",
       [options](const auto&) { options->loose = true; }, Count::flag},
      {"--seed", "N", "For the intervals (default: 0)",
       [options](const auto& text) {
         options->settings.seed = static_cast<uint64_t>(integer_from(text, "--seed", 0, INT64_MAX));
       }},
  };
  add_contrast_arguments(command.arguments, options->contrast);
  command.run = [options](const Progress& progress) {
    options->settings.progress = progress;
    return describe(score(*options));
  };
  return command;
}

}  // namespace twinrun::cli
