#include "evaluation/dataset/coco_truth.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/fail.h"
#include "core/parallel.h"
#include "core/text.h"

namespace twinrun {

int64_t CocoTruth::Places::of(const CocoFile& file, int64_t id) const {
  if (const auto found = by_number.find(id); found != by_number.end()) return found->second;
  const auto found = by_text.find(file.id_text(id));
  return found == by_text.end() ? -1 : found->second;
}

template <typename Item>
CocoTruth::Places CocoTruth::sort_by_id(std::vector<Item>& items) const {
  std::ranges::stable_sort(
      items,
      [&](int64_t a, int64_t b) {
        return file_.is_text(a) && file_.is_text(b) ? file_.id_text(a) < file_.id_text(b) : a < b;
      },
      &Item::id);
  const auto repeats = std::ranges::unique(items, {}, &Item::id);
  items.erase(repeats.begin(), repeats.end());
  Places places;
  for (int64_t place = 0; const Item& item : items) {
    if (!file_.is_text(item.id)) places.by_number[item.id] = place;
    places.by_text[file_.id_text(item.id)] = place++;
  }
  return places;
}

size_t CocoTruth::resolve(CocoFile& file, const fs::path& path, const Places& images) const {
  const bool is_truth = &file == &file_;
  for (Instance& instance : file.instances) {
    const int64_t image = images.of(file, instance.image);
    const auto entry = &instance - file.instances.data() + 1;
    if (image < 0 && !is_truth) {
      fail_input("{}: entry {} is about picture {}, which the annotations do not list. Are they of the same split?",
                 path.string(), entry, file.id_text(instance.image));
    }
    if (!is_truth && std::isnan(instance.score))
      fail_input("{}: entry {} has no \"score\", which every detection needs", path.string(), entry);
    instance.image = image;
    instance.category = image < 0 ? -1 : categories_.of(file, instance.category);
    instance.crowd = instance.crowd && is_truth;
  }
  parallel_for(file.outlines.size(), [&](size_t i) {
    Instance& instance = file.instances[file.outlines[i].first];
    if (instance.category < 0) return;
    const CocoImage& image = file_.images[static_cast<size_t>(instance.image)];
    instance.mask = std::make_shared<Mask>(mask_from_polygons(file.outlines[i].second, image.height, image.width));
    if (std::isnan(instance.area)) instance.area = static_cast<double>(area(*instance.mask));
  });
  file.outlines.clear();
  const size_t left_out = std::erase_if(file.instances, [](const Instance& each) { return each.category < 0; });
  for (const Instance& instance : file.instances) {
    if (!instance.mask) continue;
    const CocoImage& image = file_.images[static_cast<size_t>(instance.image)];
    if (instance.mask->height != image.height || instance.mask->width != image.width ||
        image.height * image.width == 0) {
      fail_input("{}: a mask of picture {} is {}x{}, and the annotations give that picture as {}x{} (height first)",
                 path.string(), file_.id_text(image.id), instance.mask->height, instance.mask->width, image.height,
                 image.width);
    }
  }
  return left_out;
}

CocoTruth::CocoTruth(CocoFile file, const fs::path& path) : file_(std::move(file)) {
  if (file_.is_list)
    fail_input("{} is a list of results; the annotations, with their images and categories, come first", path.string());
  std::unordered_map<int64_t, std::string_view> names;
  for (const CocoImage& image : file_.images) {
    if (const std::string_view first = names.try_emplace(image.id, image.file_name).first->second;
        first != image.file_name)
      fail_input("{} gives the id {} to both {} and {}. Give each picture an id of its own", path.string(),
                 file_.id_text(image.id), first, image.file_name);
  }
  images_ = sort_by_id(file_.images);
  for (int64_t place = 0; const CocoImage& image : file_.images) {
    const fs::path name = split(image.file_name, "/\\").back();
    for (const std::string& key : std::set<std::string>{image.file_name, name, name.stem()}) {
      if (!image_files_.by_text.try_emplace(key, place).second) image_files_.by_text[key] = -1;
    }
    const auto number = parse_integer(name.stem().native());
    if (number && !image_files_.by_number.try_emplace(*number, place).second) image_files_.by_number[*number] = -1;
    ++place;
  }
  if (file_.without_mask > 0)
    fail_input("{} of the {} in {} have no segmentation, so there is no mask to score against. Use --iou-type bbox",
               file_.without_mask, counted(file_.instances.size(), "annotation"), path.string());
  categories_ = sort_by_id(file_.categories);
  if (const size_t left_out = resolve(file_, path, images_); left_out > 0)
    notes_.push_back(fmt::format("{} of a picture or category that {} does not list: left out.",
                                 counted(left_out, "annotation"), path.string()));
  if (file_.instances.empty())
    fail_input("{} has no annotation of a listed picture and category, so there is nothing to score against",
               path.string());
  if (file_.has_id_zero)
    notes_.emplace_back(
        "An annotation has the id 0. pycocotools counts a detection of that one as wrong, so its figures may be "
        "lower.");
}

std::optional<size_t> CocoTruth::picture_named(const std::string& name) const {
  for (const Places* places : {&image_files_, &images_}) {
    const auto found = places->by_text.find(name);
    if (found != places->by_text.end() && found->second >= 0) return static_cast<size_t>(found->second);
  }
  return std::nullopt;
}

const CocoTruth::Places& CocoTruth::pictures_of(const CocoFile& results, const fs::path& path,
                                                std::vector<std::string>& notes) const {
  bool are_ids = true;
  bool differ = false;
  for (size_t i = 0; i < results.instances.size(); ++i) {
    const int64_t id = results.instances[i].image;
    if (i > 0 && id == results.instances[i - 1].image) continue;
    if (image_files_.of(results, id) < 0) return images_;
    are_ids = are_ids && images_.of(results, id) >= 0;
    differ = differ || images_.of(results, id) != image_files_.of(results, id);
  }
  if (!differ) return images_;
  notes.push_back(are_ids
                      ? fmt::format("Each image_id in {} is read as an id, but also names the file of another picture. "
                                    "If files are meant, write their names with the extension.",
                                    path.string())
                      : fmt::format("Each image_id in {} is read as the name of a picture's file.", path.string()));
  return are_ids ? images_ : image_files_;
}

std::vector<Instance> CocoTruth::detections_of(CocoFile results, const fs::path& path,
                                               std::vector<std::string>& notes) const {
  if (results.without_mask > 0 && results.without_mask == results.instances.size())
    fail_input("no detection in {} has a segmentation, so there is no mask to score. Use --iou-type bbox",
               path.string());
  if (results.without_mask > 0)
    notes.push_back(fmt::format("{} in {} without a segmentation: scored as in pycocotools, with the box for a mask.",
                                counted(results.without_mask, "detection"), path.string()));
  if (const size_t left_out = resolve(results, path, pictures_of(results, path, notes)); left_out > 0) {
    notes.push_back(
        fmt::format("{} in {} of a category that the annotations do not list: left out. Class numbers may have been "
                    "written in place of COCO's ids.",
                    counted(left_out, "detection"), path.string()));
  }
  return std::move(results.instances);
}

}  // namespace twinrun
