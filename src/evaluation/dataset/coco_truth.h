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
  // list is left out, with a note. Pictures may be named by their files in place of their ids, as Ultralytics does.
  std::vector<Instance> detections_of(CocoFile results, const fs::path& path, std::vector<std::string>& notes) const;
  // The index of the picture that has this file name, with or without its extension, or else this id.
  std::optional<size_t> picture_named(const std::string& name) const;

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
  size_t resolve(CocoFile& file, const fs::path& path, const Places& images) const;
  const Places& pictures_of(const CocoFile& results, const fs::path& path, std::vector<std::string>& notes) const;

  CocoFile file_;
  Places images_;
  Places image_files_;  // By their names and their stems. One that two pictures share has the index -1.
  Places categories_;
  std::vector<std::string> notes_;
};

}  // namespace twinrun
