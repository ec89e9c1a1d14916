#include "fuzz/targets.h"

#include "core/arrays.h"
#include "core/fail.h"
#include "data/text_samples.h"
#include "evaluation/config/ultralytics.h"
#include "evaluation/dataset/class_lists.h"
#include "evaluation/dataset/text_items.h"
#include "execution/weight_reply.h"
#include "formats/box_rows.h"
#include "formats/coco.h"
#include "formats/executorch.h"
#include "formats/headed_table.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "formats/yolo.h"
#include "layers/trace.h"
#include "model/metadata.h"
#include "protocol/encoding.h"
#include "protocol/stream.h"
#include "runtime/process.h"
#include "runtime/spec.h"
#include "runtime/transport.h"
#include "sequence/prompts.h"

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

void parse_stream(const std::string& bytes) {
  auto [ours, theirs] = make_socket_pair();
  const auto never_wait = [](int, short) { fail_input("the socket is full"); };
  StreamChannel(std::move(theirs), never_wait).write(bytes);
  const auto message = StreamChannel(std::move(ours), never_wait).receive();
  if (!message) fail_input("the message is cut short");
  touch(message->tensors);
}

void parse_layers(const std::string& bytes) {
  const Tensor text = Tensor::copy_of(DType::uint8, {std::ssize(bytes)}, bytes.data());
  const Tensor value = from_doubles(DType::float32, {2}, std::vector<double>{1, 2});
  trace_of_layers(
      {.outputs = {{"y", value}}, .inner = {{std::string(layers_output), text}, {"twinrun.layer.a", value}}});
}

// The first bytes also give the sizes of a layer's tensors.
void parse_weights(const std::string& bytes) {
  const auto text = [](std::string_view each) {
    return Tensor::copy_of(DType::uint8, {std::ssize(each)}, each.data());
  };
  const auto size = [&](size_t place) { return int64_t{place < bytes.size() ? bytes[place] & 7 : 1}; };
  const auto filled = [](const Shape& shape, int64_t value) {
    return from_doubles(DType::float32, shape, std::vector(element_count(shape), static_cast<double>(value)));
  };
  layers_from({{"layers", text(bytes)}});
  const auto weights = weights_from({{"format", text("int4")},
                                     {"values", filled({size(10), 2 * size(12)}, 1)},
                                     {"block_size", filled({1}, size(11))}});
  touch({{"", weights.value().scales}});
}

// The least flatbuffer that is a program with one plan, and in that one delegate. Its tables share one vtable.
std::string program_with_delegate() {
  const std::array<uint32_t, 22> words = {28, 0x32315445, 0x80014, 0x40004, 0, 0,  0x40000, 20, 4,          1,
                                          4,  36,         4,       1,       4, 52, 4,       4,  0x61647543, 0};
  return {reinterpret_cast<const char*>(words.data()), sizeof words};
}

// A parser that takes its format from the file's name.
std::function<void(const std::string&)> named(const char* name, const std::function<void(const fs::path&)>& parse) {
  return [=](const std::string& bytes) { parse(saved(bytes, name)); };
}

std::vector<FuzzTarget> make_targets() {
  const auto open_texts = [](const fs::path& path) {
    Recipe recipe;
    recipe.data = path;
    open_text_or_sound(recipe);
  };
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
      {"metadata",
       [](const std::string& bytes) {
         const fs::path folder = saved("").parent_path() / "net_model";
         fs::create_directories(folder);
         write_file(folder / "metadata.yaml", bytes);
         read_metadata(folder);
       },
       {"author: Ultralytics\ntask: detect\nimgsz: [64, 96]\nnames: {0: a, 1: 'b c'}\nargs: {nms: true, conf: 0.5}\n"}},
      {"specs", parse_spec, {"onnxruntime:opt=none,name=\"a,b\"", "exec:python 'a b.py' {inputs} {outputs}"}},
      {"protocol",
       parse_message,
       {encode(message).json, encode({.type = "ok", .tensors = {message.tensors[0], message.tensors[0]}}, true).json}},
      {"stream",
       parse_stream,
       {framed(R"({"protocol": 1, "type": "ok", "tensors": [{"name": "x", "dtype": "int16", "shape": [2]}]})") +
        "abcd"}},
      {"layers",
       parse_layers,
       {R"({"layers": [{"name": "a", "description": "Relu", "reads": [], "results": ["twinrun.layer.a"],
            "has_weights": false, "weight_steps": 0, "overflowed_biases": [1]}], "outputs": {"y": "twinrun.layer.a"},
            "ranges": {"twinrun.layer.a": {"low": [0, 0], "high": [1, 2], "steps": 255, "axis": 0}}})"}},
      {"weights",
       parse_weights,
       {R"([{"name":"abc", "description": "MatMul", "role": "product", "shape": [4, 8], "file": "a.py", "line": 3}])"}},
      {"headed",
       named("input.csv",
             [](const fs::path& path) {
               read_headed_table(path, {.is_data = [](const std::string& cell) { return cell == "1"; }});
             }),
       {"Report\n;file;label\n0;\"a;b.jpg\";cat\n", std::string("\xff\xfe"
                                                                "a\0,\0b\0\n\0",
                                                                10)}},
      {"text_csv",
       named("input.csv", open_texts),
       {"text,label\n\"a \"\"b\"\"\nc\",1\n", "sep=;\nfile_name;transcription\na.wav;yes\n"}},
      {"text_json",
       named("input.jsonl", open_texts),
       {"{\"text\": \"a\", \"label\": 1}\n{\"text\": \"b\"}\n", R"([{"premise": "a", "hypothesis": "b"}])"}},
      {"pandas_json",
       named("input.json", open_texts),
       {R"({"text": {"0": "a", "1": "b"}, "label": {"0": 1, "1": 0}})", R"({"columns": ["text"], "data": [["a"]]})"}},
      {"transcripts",
       named("input.txt", [](const fs::path& path) { read_text_samples({.data = path, .is_sound = true}); }),
       {"a|Dr. X|doctor x\nb|no|no\n", "a.wav yes, sir\n", "path\tsentence\na.mp3\t\"yes\n"}},
      {"executorch", named("input.pte", executorch_delegates), {program_with_delegate()}},
      {"prompts", named("input.jsonl", read_prompts), {"{\"prompt\": \"a\"}\n{\"text\": \"b\"}\n"}},
      {"config",
       named("config.json", [](const fs::path& path) { read_model_config(path.parent_path()); }),
       {R"({"vocab_size": 9, "eos_token_id": [1, 2], "n_positions": 8, "architectures": ["LlamaForCausalLM"]})"}},
      {"data_yaml",
       named("data.yaml",
             [](const fs::path& path) {
               if (const Setting yaml = Setting::load(path); is_ultralytics_file(yaml)) ultralytics_classes(yaml);
             }),
       {"val: images\nnames:\n  0: cat\n  1: dog\n", "names: [a, 'b c']\n"}},
  };
}

}  // namespace

const std::vector<FuzzTarget>& fuzz_targets() {
  static const std::vector<FuzzTarget> targets = make_targets();
  return targets;
}

}  // namespace twinrun
