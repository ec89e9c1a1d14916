#include "formats/voc.h"

#include <algorithm>
#include <cmath>

#include <pugixml.hpp>

#include "core/fail.h"
#include "core/text.h"
#include "core/text_file.h"

namespace twinrun {

const std::vector<std::string>& voc_classes() {
  static const std::vector<std::string> names = split(
      "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person pottedplant "
      "sheep sofa train tvmonitor",
      " ");
  return names;
}

VocFile read_voc(const fs::path& path, const std::vector<std::string>& classes) {
  const std::string bytes = read_file(path);
  pugi::xml_document document;
  if (!document.load_buffer(bytes.data(), bytes.size()) || !document.child("annotation"))
    fail_input("{} is damaged, or not an <annotation> of Pascal VOC", path.string());
  std::vector<Instance> objects;
  for (const pugi::xml_node object : document.child("annotation").children("object")) {
    const std::string name(trimmed(object.child_value("name")));
    const auto place = std::ranges::find(classes, name);
    if (place == classes.end())
      fail_input("{} has the class '{}', and the classes are {}. List yours under `classes`", path.string(), name,
                 quoted_list(classes));
    const auto corner = [&](const char* key) {
      const auto value = parse_double(trimmed(object.child("bndbox").child_value(key)));
      if (!value || !std::isfinite(*value))
        fail_input("{}: object {} has no number for {}", path.string(), objects.size() + 1, key);
      return *value - 1;
    };
    const std::array box = {corner("xmin"), corner("ymin"), corner("xmax") - corner("xmin"),
                            corner("ymax") - corner("ymin")};
    objects.push_back({.category = place - classes.begin(),
                       .box = box,
                       .area = box[2] * box[3],
                       .crowd = object.child("difficult").text().as_int() != 0});
  }
  const pugi::xml_node size = document.child("annotation").child("size");
  return {{std::max(size.child("height").text().as_int(), 0), std::max(size.child("width").text().as_int(), 0)},
          objects};
}

}  // namespace twinrun
