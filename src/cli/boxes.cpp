#include "twinrun/boxes.h"

#include "cli/arguments.h"
#include "data/box_sets.h"

namespace twinrun::cli {
namespace {

void add_cloud_arguments(Arguments& arguments, BoxesOptions& options) {
  PillarGrid& grid = options.pillars;
  const auto take_size = [&](const std::string& text) {
    grid.size = numbers_from(text, "--pillar-size");
    if (grid.size.size() == 1) grid.size.push_back(grid.size.front());
  };
  arguments.insert(arguments.end(),
                   {
                       {"--points", "FOLDER", "The frames' clouds, as .bin or .npy, to draw on and to count pillars in",
                        [&](const auto& text) { options.points = text; }},
                       {"--pillar-size", "X[,Y]", "Clouds: the size of a pillar", take_size},
                       {"--point-range", "X1,Y1,Z1,X2,Y2,Z2", "Clouds: the part that the detector sees",
                        [&](const auto& text) { grid.range = numbers_from(text, "--point-range"); }},
                       {"--max-pillars", "N", "Clouds: the test side's cap on pillars",
                        [&](const auto& text) { grid.max_pillars = count_from(text, "--max-pillars", 1); }},
                       {"--max-points", "N", "Clouds: its cap on points in a pillar",
                        [&](const auto& text) { grid.max_points = count_from(text, "--max-points", 1); }},
                       {"--point-fields", "N", "Clouds: the floats of a point in a .bin file (default: 4)",
                        [&](const auto& text) { grid.point_fields = count_from(text, "--point-fields", 3); }},
                   });
}

}  // namespace

Command boxes_command() {
  const auto options = std::make_shared<BoxesOptions>();
  BoxSource& reference = options->reference;
  BoxSource& test = options->test;
  Command command{.name = "boxes",
                  .summary = "Which detections were lost, and why?",
                  .examples =
                      "  twinrun boxes torch/ tensorrt/ --format lidar\n"
                      "  twinrun boxes a.json b.json --precision fp16 --min-recall 0.99"};
  command.arguments = {
      {"REF", "", "The reference's boxes: a file, or a folder with one for each frame",
       [&](const auto& text) { reference.path = text; }, Count::required},
      {"TEST", "", "The same from the test side", [&](const auto& text) { test.path = text; }, Count::required},
      {"--images", "FOLDER", "The frames' pictures, for --html to draw the boxes on",
       [options](const auto& text) { options->images = text; }},
  };
  add_box_reading_arguments(command.arguments, *options);
  add_cloud_arguments(command.arguments, *options);
  command.run = [options, &reference, &test](const Progress& progress) {
    test = with_columns_of(reference, test);
    options->settings.progress = progress;
    return describe(boxes(*options));
  };
  return command;
}

}  // namespace twinrun::cli
