// Reads the formats that list samples with their classes.
#pragma once

#include "evaluation/dataset/dataset.h"

namespace twinrun {

// Reads lines of the form `path label...`, including mmaction2's lists of videos and of folders of frames. It may
// also be a table with a header, or labels alone in the order of the files. `dataset` gets notes and names of classes.
std::vector<Item> read_class_list(const Recipe& recipe, bool of_videos, Dataset& dataset);
// Reads one folder for each class, numbered as torchvision does or as `classes` lists them. If there are no folders,
// the files are samples without labels.
void read_class_folders(const Recipe& recipe, bool of_videos, Dataset& dataset);
// Reads an array of classes or of one-hot or many-hot rows, or a text file with one sample's classes on each line.
std::vector<std::vector<int64_t>> read_label_rows(const Recipe& recipe, Dataset& dataset);
// Reads the annotations of Accuracy Checker's clip_action_recognition, and makes one item for each clip.
void read_clip_set(const Recipe& recipe, Dataset& dataset);

}  // namespace twinrun
