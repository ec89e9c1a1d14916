#include "formats/coco.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include <simdjson.h>

#include "core/fail.h"
#include "core/text_file.h"

namespace twinrun {
namespace {

namespace json = simdjson::ondemand;

// This limit keeps height * width within 32 bits, and bounds the time to rasterise a polygon.
constexpr double largest_side = 65535;

struct Problem : std::runtime_error {
  using std::runtime_error::runtime_error;
};

uint32_t side_from(json::value value, bool is_needed = true) {
  const double side = value.get_double();
  const bool is_valid = side >= 0 && side <= largest_side && side == std::floor(side);
  if (!is_valid && !is_needed) return 0;
  if (!is_valid)
    throw Problem(fmt::format("a picture's side is {}; a whole number up to {} was expected", side, largest_side));
  return static_cast<uint32_t>(side);
}

Mask mask_from(json::object object) {
  std::vector<uint32_t> size;
  std::optional<std::vector<int64_t>> counts;
  for (json::field field : object) {
    if (field.key() == "size") {
      for (json::value side : field.value().get_array()) size.push_back(side_from(side));
    } else if (field.key() == "counts" && field.value().type() == json::json_type::string) {
      counts = decode_counts(field.value().get_string());
    } else if (field.key() == "counts") {
      counts.emplace();
      for (const int64_t count : field.value().get_array()) counts->push_back(count);
    }
  }
  const auto mask = counts && size.size() == 2 ? mask_from_counts(*counts, size[0], size[1]) : std::nullopt;
  if (!mask) throw Problem("a mask needs a size, and counts that add up to it. Write it with pycocotools.mask.encode");
  return *mask;
}

Polygons polygons_from(json::array list) {
  Polygons polygons;
  for (json::array polygon : list) {
    polygons.emplace_back();
    for (const double value : polygon) polygons.back().push_back(value);
  }
  return polygons;
}

// Reads a COCO document in one pass, and tracks its position for error messages.
class Reader {
 public:
  explicit Reader(bool masks) : masks_(masks) {}

  CocoFile read(json::document& document, size_t bytes) {
    file_.is_list = document.type() == json::json_type::array;
    if (file_.is_list) {
      // Few entries are shorter than this, and reserved pages that stay unused cost nothing.
      file_.instances.reserve(bytes / 64);
      read_instances(document.get_array());
      return std::move(file_);
    }
    bool has_annotations = false;
    for (json::field field : document.get_object()) {
      has_annotations = has_annotations || field.key() == "annotations";
      if (field.key() == "annotations") {
        read_instances(field.value().get_array());
      } else if (field.key() == "images") {
        read_each("images", field.value().get_array(), &Reader::read_image);
      } else if (field.key() == "categories") {
        read_each("categories", field.value().get_array(), &Reader::read_category);
      }
    }
    if (!has_annotations) throw Problem("it is neither a list of results nor an object with \"annotations\"");
    return std::move(file_);
  }

  // The position for an error message, as in: in entry 12 of the images, at "width".
  std::string place() const {
    if (list_.empty()) return "";
    std::string key =
        key_ == nullptr ? ""
                        : fmt::format(", at \"{}\"",
                                      std::string_view(key_).substr(0, std::string_view(key_).find('"')).substr(0, 40));
    return fmt::format(" in entry {} of the {}{}", entry_, list_, key);
  }

 private:
  void read_each(std::string_view name, json::array list, void (Reader::*read_one)(json::object)) {
    list_ = name;
    entry_ = 1;
    for (json::object object : list) {
      (this->*read_one)(object);
      ++entry_;
    }
    list_ = "";
  }

  void read_instances(json::array list) {
    read_each(file_.is_list ? "results" : "annotations", list, &Reader::read_instance);
  }

  int64_t id_from(json::value value) {
    int64_t id = 0;
    if (value.get_int64().get(id) == simdjson::SUCCESS && id > INT64_MIN / 2) return id;
    if (value.type() == json::json_type::string) {
      const auto [entry, is_new] =
          text_ids_.try_emplace(std::string(value.get_string().value()), INT64_MIN + std::ssize(file_.text_ids));
      if (is_new) file_.text_ids.push_back(entry->first);
      return entry->second;
    }
    const double number = value.get_double();
    if (number != std::floor(number) || std::abs(number) > 1e15)
      throw Problem("an id must be a whole number or a string");
    return static_cast<int64_t>(number);
  }

  template <typename Take>
  void for_each_field(json::object object, Take take) {
    for (json::field field : object) {
      key_ = field.key().raw();
      take(field.key(), field.value());
    }
    key_ = nullptr;
  }

  static int64_t required(const std::optional<int64_t>& id, std::string_view key) {
    if (!id) throw Problem(fmt::format("\"{}\" is missing", key));
    return *id;
  }

  void read_image(json::object object) {
    CocoImage& image = file_.images.emplace_back();
    std::optional<int64_t> id;
    for_each_field(object, [&](json::raw_json_string key, json::value& value) {
      if (key == "id") id = id_from(value);
      if (key == "file_name" && !value.is_null()) image.file_name = value.get_string().value();
      // Boxes can be scored without a size, so only masks need it to be a number.
      if (!masks_ && value.type() != json::json_type::number) return;
      if (key == "height") image.height = side_from(value, masks_);
      if (key == "width") image.width = side_from(value, masks_);
    });
    image.id = required(id, "id");
  }

  void read_category(json::object object) {
    CocoCategory& category = file_.categories.emplace_back();
    std::optional<int64_t> id;
    for_each_field(object, [&](json::raw_json_string key, json::value& value) {
      if (key == "id") id = id_from(value);
      if (key == "name" && value.type() == json::json_type::string) category.name = value.get_string().value();
      if (key == "supercategory" && value.type() == json::json_type::string)
        category.parent = value.get_string().value();
    });
    category.id = required(id, "id");
  }

  void read_instance(json::object object) {
    Instance& instance = file_.instances.emplace_back();
    instance.score = instance.area = NAN;
    std::optional<int64_t> image;
    std::optional<int64_t> category;
    size_t box_values = 0;
    std::optional<Polygons> outline;
    for_each_field(object, [&](json::raw_json_string key, json::value& value) {
      if (key == "image_id") {
        image = id_from(value);
      } else if (key == "category_id") {
        category = id_from(value);
      } else if (key == "bbox") {
        for (const double number : value.get_array()) instance.box[box_values++ % 4] = number;
      } else if (key == "score") {
        instance.score = value.get_double();
      } else if (key == "segmentation" && value.type() == json::json_type::object) {
        if (masks_ || (box_values == 0 && file_.is_list))
          instance.mask = std::make_shared<Mask>(mask_from(value.get_object()));
      } else if (key == "segmentation") {
        if (masks_ && !value.is_null()) outline = polygons_from(value.get_array());
      } else if (!file_.is_list) {
        read_label_field(instance, key, value);
      }
    });
    instance.image = required(image, "image_id");
    instance.category = required(category, "category_id");
    complete(instance, box_values, std::move(outline));
  }

  void read_label_field(Instance& instance, json::raw_json_string key, json::value& value) {
    if (key == "area") instance.area = value.get_double();
    if (key == "iscrowd")
      instance.crowd = value.type() == json::json_type::boolean ? value.get_bool().value() : value.get_double() != 0.0;
    if (key == "id") file_.has_id_zero = file_.has_id_zero || trimmed(value.raw_json_token()) == "0";
  }

  void complete(Instance& instance, size_t box_values, std::optional<Polygons> outline) {
    if (box_values != 4 && (box_values != 0 || (!instance.mask && !outline)))
      throw Problem(fmt::format("\"bbox\" has {} numbers; [x, y, width, height] was expected", box_values));
    if (box_values == 0 && instance.mask) instance.box = bounding_box(*instance.mask);
    const auto [x, y, width, height] = instance.box;
    if (std::isnan(instance.area) && box_values == 4) instance.area = width * height;
    if (std::isnan(instance.area) && instance.mask) instance.area = static_cast<double>(area(*instance.mask));
    if (!masks_) instance.mask.reset();
    if (!masks_ || instance.mask) return;
    file_.without_mask += !outline || outline->empty() ? 1 : 0;
    if (!outline) outline = Polygons{{x, y, x, y + height, x + width, y + height, x + width, y}};
    for (const auto& polygon : *outline) {
      if (std::ranges::any_of(polygon, [](double value) { return std::abs(value) > 2 * largest_side; }))
        throw Problem("an outline lies far outside any picture");
    }
    file_.outlines.emplace_back(file_.instances.size() - 1, std::move(*outline));
  }

  bool masks_;
  CocoFile file_;
  std::unordered_map<std::string, int64_t> text_ids_;
  std::string_view list_;
  size_t entry_ = 0;
  const char* key_ = nullptr;
};

}  // namespace

CocoFile read_coco(const fs::path& path, bool masks) {
  const std::string text = read_text(path, simdjson::SIMDJSON_PADDING);
  json::parser parser;
  json::document document;
  Reader reader(masks);
  if (const auto error = parser.iterate(text.data(), text.size(), text.capacity()).get(document)) {
    fail_input("{} is not valid JSON: {}{}", path.string(), simdjson::error_message(error),
               error == simdjson::UTF8_ERROR ? ". Save it as UTF-8" : "");
  }
  const auto fail = [&](std::string_view problem) {
    const char* at = nullptr;
    const bool known = document.current_location().get(at) == simdjson::SUCCESS;
    const std::string line = known ? fmt::format(":{}", std::count(text.data(), at, '\n') + 1) : "";
    fail_input("{}{}: cannot be read as COCO JSON{}: {}", path.string(), line, reader.place(), problem);
  };
  try {
    CocoFile file = reader.read(document, text.size());
    if (!document.at_end()) throw Problem("more follows its end; it must be one list or one object");
    return file;
  } catch (const Problem& problem) {
    fail(problem.what());
  } catch (const simdjson::simdjson_error& error) {
    const bool is_type = error.error() == simdjson::INCORRECT_TYPE || error.error() == simdjson::NUMBER_ERROR;
    fail(is_type ? "something else stands there than COCO's JSON has. Numbers are finite and have no quotes, and JSON "
                   "has no comments, fences or trailing commas"
                 : "it is cut short, or not valid JSON. Write it with json.dump");
  }
  return {};
}

}  // namespace twinrun
