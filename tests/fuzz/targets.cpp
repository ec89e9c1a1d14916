#include "fuzz/targets.h"

#include "core/arrays.h"
#include "evaluation/dataset/class_lists.h"
#include "formats/box_rows.h"
#include "formats/coco.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "formats/yolo.h"
#include "protocol/encoding.h"
#include "runtime/process.h"
#include "runtime/spec.h"

namespace twinrun {
namespace {

fs::path saved(const std::string& bytes, const char* name = "input.txt") {
  static const Scratch folder;
  write_file(folder.path() / name, bytes);
  return folder.path() / name;
}

// Every element is read, so that a tensor that is larger than its memory is noticed.
void touch(const Tensors& tensors) {
  for (const NamedTensor& named : tensors) to_doubles(named.tensor);
}

void parse_boxes(const std::string& bytes) {
  const fs::path path = saved(bytes);
  size_t refusals = 0;
  for (const char* format : {"kitti", "lidar", "yolo", "xyxy"}) {
    try {
      BoxSet set;
      read_box_rows(path, "frame", box_layout(format, {}), set);
    } catch (const Error&) {
      if (++refusals == 4) throw;
    }
  }
}

void parse_list(const std::string& bytes) {
  Recipe recipe;
  recipe.labels = saved(bytes);
  recipe.data = recipe.labels.parent_path();
  Dataset dataset;
  read_class_list(recipe, bytes.size() % 2 == 1, dataset);
}

// The memory that comes with a message holds 128 bytes.
void parse_message(const std::string& bytes) {
  Encoded encoded =
      encode({.type = "run", .tensors = {{"x", from_doubles(DType::float64, {16}, std::vector<double>(16))}}});
  encoded.json = bytes;
  touch(decode(encoded).tensors);
}

void parse_spec(const std::string& bytes) {
  const BackendSpec spec = parse_backend(bytes);
  split_words(spec.command);
  if (parse_backend(with_option(bytes, {"name", "a,b"})).option("name") != "a,b")
    throw std::logic_error("an option was lost");
}

std::vector<FuzzTarget> make_targets() {
  const Tensor tensor = from_doubles(DType::int16, {2, 2}, std::vector<double>{1, 2, 3, 4});
  const std::string npy = npy_header(tensor) + "abcdefgh";
  std::string fortran = npy;
  fortran.replace(fortran.find("False"), 5, "True ").replace(fortran.find('<'), 1, ">");
  const fs::path file = saved("", "seed");
  write_safetensors(file, {{"a", tensor}, {"b", tensor}});
  const Message message{.type = "ok", .text = "a\xff", .options = {{"opt", "none"}}, .tensors = {{"x", tensor}}};
  return {
      {"npy", [](const std::string& bytes) { touch({{"", parse_npy(bytes, "input")}}); }, {npy, fortran}},
      {"safetensors", [](const std::string& bytes) { touch(read_safetensors(saved(bytes))); }, {read_file(file)}},
      {"boxes",
       parse_boxes,
       {"1 2 3 4 5 6 0.5 1 0.9\r\n", "frame;x1;y1;x2;y2;score\na;1,5;2;3;4;0,5\n",
        "tensor([[1., 2., 3., 4., 0.5, 1.]], device='cuda:0')", "Car 0 0 -1.5 10 20 30 40 1.5 1.6 4 1 2 30 0.1 0.9\n"}},
      {"lists", parse_list, {"a b.jpg 3\nc.jpg 12\n", "path,label\n\"a,b.jpg\",1\n", "clip 300 1 2\n"}},
      {"labels",
       [](const std::string& bytes) {
         Dataset dataset;
         read_label_rows({.labels = saved(bytes)}, dataset);
       },
       {"1\n2 3\n", "label\n4\n", "sep=;\n;a;b\n0;1;0\n1;0;1\n"}},
      {"yolo", [](const std::string& bytes) { read_yolo(saved(bytes), 0); }, {"0 0.5 0.5 0.2 0.1\n"}},
      {"coco",
       [](const std::string& bytes) { read_coco(saved(bytes), true); },
       {R"([{"image_id": 1, "category_id": 2, "score": 0.5, "segmentation": {"size": [4, 4], "counts": "52203"}}])",
        R"({"images": [{"id": "a", "height": 4, "width": 4}], "categories": [{"id": 1, "name": "x"}], "annotations":
            [{"id": 1, "image_id": "a", "category_id": 1, "bbox": [0, 0, 2, 2], "area": 4, "segmentation": [[0, 0, 2, 0, 2, 2]]}]})"}},
      {"specs", parse_spec, {"onnxruntime:opt=none,name=\"a,b\"", "exec:python 'a b.py' {inputs} {outputs}"}},
      {"protocol",
       parse_message,
       {encode(message).json, encode({.type = "ok", .tensors = {message.tensors[0], message.tensors[0]}}, true).json}},
  };
}

}  // namespace

const std::vector<FuzzTarget>& fuzz_targets() {
  static const std::vector<FuzzTarget> targets = make_targets();
  return targets;
}

}  // namespace twinrun
