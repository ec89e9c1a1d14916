// The ways to list samples with their classes.
#pragma once

#include "evaluation/dataset/dataset.h"

namespace twinrun {

// `path label...` lines, and mmaction2's lists of videos and of folders of frames.
std::vector<Item> read_class_list(const Recipe& recipe, bool of_videos);
// One folder for each class, numbered as torchvision does or as `classes` lists them; or files with no labels.
void read_class_folders(const Recipe& recipe, bool of_videos, Dataset& dataset);
// An array of classes or of one-hot or many-hot rows, or a text file with one sample's classes on each line.
std::vector<std::vector<int64_t>> read_label_rows(const fs::path& path);
// Accuracy Checker's clip_action_recognition: one item for each clip.
void read_clip_set(const Recipe& recipe, Dataset& dataset);

}  // namespace twinrun
