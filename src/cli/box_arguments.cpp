// The flags that say how boxes are matched and judged.
#include "cli/arguments.h"
#include "core/fail.h"
#include "core/text.h"

namespace twinrun::cli {

std::vector<std::string> columns_from(const std::string& text) {
  std::vector<std::string> columns = split(text, ", ");
  std::erase(columns, "");
  return columns;
}

void add_box_rule_arguments(Arguments& arguments, BoxRules& rules) {
  const auto take_tolerance = [&](const std::string& text) {
    const auto [field, value] = split_name(text);
    if (field.empty()) fail_input("--tolerance is '{}'; it takes FIELD=X, as in score=0.01", text);
    rules.tolerances[field] = number_from(value, "--tolerance", 0);
  };
  arguments.insert(arguments.end(),
                   {
                       {"--iou", "T", "Boxes: the least overlap of a match (default: 0.5)",
                        [&](const auto& text) { rules.iou = number_from(text, "--iou"); }},
                       {"--distance", "D", "Boxes: match by the distance of centres instead",
                        [&](const auto& text) { rules.distance = number_from(text, "--distance"); }},
                       {"--overlap", "KIND", "Boxes: 2d, bev or 3d (default: the most that both sides have)",
                        [&](const auto& text) { rules.overlap = lowercase(text); }},
                       {"--score-threshold", "X", "Boxes: the detector's score threshold",
                        [&](const auto& text) { rules.score_threshold = number_from(text, "--score-threshold"); }},
                       {"--nms-iou", "T", "Boxes: the detector's NMS threshold",
                        [&](const auto& text) { rules.nms_iou = number_from(text, "--nms-iou", 0, 1); }},
                       {"--max-boxes", "N", "Boxes: the most that the detector keeps in a frame",
                        [&](const auto& text) { rules.max_boxes = count_from(text, "--max-boxes", 1); }},
                       {"--range", "X1,Y1[,Z1],X2,Y2[,Z2]", "Boxes: where the detector keeps centres",
                        [&](const auto& text) { rules.range = numbers_from(text, "--range"); }},
                       {"--min-recall", "X", "Gate: the least share of the reference's boxes that must match",
                        [&](const auto& text) { rules.min_recall = number_from(text, "--min-recall", 0, 1); }},
                       {"--max-extra", "N", "Gate: the most extra boxes, in all frames together",
                        [&](const auto& text) { rules.max_extra = count_from(text, "--max-extra"); }},
                       {"--tolerance", "FIELD=X", "Gate: the largest error of a field of the matched boxes",
                        take_tolerance, Count::repeated},
                   });
}

void add_box_reading_arguments(Arguments& arguments, BoxesOptions& options) {
  BoxSource& reference = options.reference;
  BoxSource& test = options.test;
  const auto take_degrees = [&](const std::string& text) {
    const std::string side = choice_from(text, "--degrees", {"ref", "test", "both"});
    reference.degrees = side != "test";
    test.degrees = side != "ref";
  };
  arguments.insert(arguments.end(),
                   {
                       {"--format", "FORMAT", "xyxy, yolo, coco, rotated, kitti or lidar",
                        [&](const auto& text) { reference.format = lowercase(text); }},
                       {"--columns", "A,B,...", "Another order of columns, as in class,score,x1,y1,x2,y2",
                        [&](const auto& text) { reference.columns = columns_from(text); }},
                       {"--test-format", "FORMAT", "The test side's, if it differs",
                        [&](const auto& text) { test.format = lowercase(text); }},
                       {"--test-columns", "A,B,...", "The test side's, if they differ",
                        [&](const auto& text) { test.columns = columns_from(text); }},
                       {"--min-score", "X", "Leave out the boxes that score less, on both sides",
                        [&](const auto& text) { options.min_score = number_from(text, "--min-score"); }},
                       {"--degrees", "SIDE", "Angles are in degrees on: ref, test or both", take_degrees},
                       {"--precision", "P", "What the test side is allowed: fp32, tf32, fp16, bf16, int8 or int4",
                        [&](const auto& text) { options.precision = precision_from(text, "--precision"); }},
                   });
  add_box_rule_arguments(arguments, options.rules);
}

void add_box_output_arguments(Arguments& arguments, BoxOutputs& outputs) {
  arguments.insert(arguments.end(),
                   {
                       {"--boxes", "OUTPUT", "This output holds boxes: match them, in whatever order they come",
                        [&](const auto& text) { outputs.boxes = text; }},
                       {"--scores", "OUTPUT", "Boxes: the output with their scores",
                        [&](const auto& text) { outputs.scores = text; }},
                       {"--labels", "OUTPUT", "Boxes: the output with their classes",
                        [&](const auto& text) { outputs.labels = text; }},
                       {"--box-count", "OUTPUT", "Boxes: the output that says how many rows are real",
                        [&](const auto& text) { outputs.count = text; }},
                       {"--format", "FORMAT", "Boxes: xyxy (default), yolo, coco, rotated or lidar",
                        [&](const auto& text) { outputs.format = lowercase(text); }},
                       {"--columns", "A,B,...", "Boxes: another order of columns",
                        [&](const auto& text) { outputs.columns = columns_from(text); }},
                   });
  add_box_rule_arguments(arguments, outputs.rules);
}

}  // namespace twinrun::cli
