// A COCO annotation file as the labels of a dataset, and results files checked against it.
#pragma once

#include <unordered_map>

#include "formats/coco.h"

namespace twinrun {

// CocoTruth holds the annotations, and translates the ids of pictures and categories into indices.
class CocoTruth {
 public:
  CocoTruth(CocoFile file, const fs::path& path);

  // Pictures and categories are sorted by id, and instances refer to them by index.
  const CocoFile& file() const { return file_; }
  const std::vector<std::string>& notes() const { return notes_; }
  // Throws if a detection is in a picture that the annotations do not list. A detection of a category that they do not
  // list is left out, with a note.
  std::vector<Instance> detections_of(CocoFile results, const fs::path& path, std::vector<std::string>& notes) const;

 private:
  struct Places {
    std::unordered_map<int64_t, int64_t> by_number;
    std::unordered_map<std::string, int64_t> by_text;
    // Returns the index for an id of `file`, or -1 if the id is unknown.
    int64_t of(const CocoFile& file, int64_t id) const;
  };

  template <typename Item>
  Places sort_by_id(std::vector<Item>& items) const;
  // Replaces the ids in the file's instances with indices, and returns how many instances were left out.
  size_t resolve(CocoFile& file, const fs::path& path, bool is_truth) const;

  CocoFile file_;
  Places images_;
  Places categories_;
  std::vector<std::string> notes_;
};

}  // namespace twinrun
