// Opens the labels of a detection dataset: COCO's JSON, a folder of VOC's XML, or a folder of YOLO's text files.
#pragma once

#include "evaluation/dataset/dataset.h"

namespace twinrun {

void open_box_labels(const Recipe& recipe, Dataset& dataset);

// Throws if the labels were made for a picture of another size than this one, height first.
void check_picture_size(const Item& item, const std::array<int64_t, 2>& size);

}  // namespace twinrun
