#include "formats/digest.h"
#include "formats/npy.h"
#include "formats/onnx_tensor.h"
#include "formats/safetensors.h"
#include "graph/model.h"
#include "graph/scope.h"
#include "runtime/process.h"
#include "store/http.h"
#include "unit/support.h"

namespace twinrun {
namespace {

struct Format {
  std::string file;
  std::function<void(const fs::path&, const Tensors&)> write;
  std::function<Tensors(const fs::path&)> read;
};

std::vector<Format> formats() {
  return {{"a.npz", write_npz, read_npz},
          {"a.safetensors", write_safetensors, read_safetensors},
          {"a.pb", [](const fs::path& path, const Tensors& tensors) { write_pb(path, tensors[0]); },
           [](const fs::path& path) { return Tensors{read_pb(path)}; }}};
}

TEST(Formats, EveryTypeAndShapeSurvivesARoundTrip) {
  const Scratch scratch;
  for (const Format& format : formats()) {
    for (int dtype = 0; dtype <= static_cast<int>(DType::boolean); ++dtype) {
      for (const Shape& shape : std::vector<Shape>{{}, {0, 3}, {2, 3}}) {
        const Tensor tensor = astype(normal(shape), static_cast<DType>(dtype));
        format.write(scratch.path() / format.file, {{"a/b:0", tensor}});
        ASSERT_TRUE(identical(at(format.read(scratch.path() / format.file), "a/b:0"), tensor))
            << format.file << " " << dtype;
      }
    }
  }
}

TEST(Formats, AFileThatIsCutShortIsRefusedAtEveryLength) {
  const Scratch scratch;
  for (const Format& format : formats()) {
    const fs::path path = scratch.path() / format.file;
    format.write(path, {{"x", normal({2, 3})}});
    const std::string whole = read_file(path);
    for (size_t length = 0; length < whole.size(); ++length) {
      write_file(path, whole.substr(0, length));
      ASSERT_NE(error_of([&] { format.read(path); }), "no error") << format.file << " " << length;
    }
  }
}

TEST(Npz, AFlippedBitInTheDataIsNoticed) {
  const Scratch scratch;
  const fs::path path = scratch.path() / "a.npz";
  write_npz(path, {{"x", normal({1000})}});
  std::string bytes = read_file(path);
  bytes[2000] ^= 1;
  write_file(path, bytes);
  EXPECT_THAT(error_of([&] { read_npz(path); }), HasSubstr("damaged"));
}

TEST(Npy, ADamagedHeaderGivesAnErrorOrATensorOfTheSameSize) {
  const Tensor tensor = normal({2, 3});
  const std::string whole = npy_header(tensor) + std::string(tensor.nbytes(), '\0');
  Random random(0);
  size_t refused = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string bytes = whole;
    bytes[random.next() % 70] = static_cast<char>(random.next());
    refused += error_of([&] { EXPECT_EQ(parse_npy(bytes, "x").nbytes(), tensor.nbytes()); }) == "no error" ? 0 : 1;
  }
  EXPECT_GT(refused, 2000);
}

TEST(Npz, KeepsKeysByteForByte) {
  const Scratch scratch;
  const std::vector<std::string> keys = {"\xe7\x8c\xab", "e\xcc\x81", "a\\b"};
  Tensors tensors;
  for (const std::string& key : keys) tensors.push_back({key, floats({1})});
  write_npz(scratch.path() / "a.npz", tensors);
  EXPECT_EQ(names_of(read_npz(scratch.path() / "a.npz")), keys);
}

// A model with IR version 8, up to the data of its one initializer, which is 1,024 uint8 values named "w".
constexpr std::string_view small_model_start =
    "\x08\x08\x3a\x8e\x08\x2a\x8b\x08\x08\x80\x08\x10\x02\x42\x01w\x4a\x80\x08";

TEST(OnnxFile, IsWrittenAsItWasRead) {
  const Scratch scratch;
  const std::string bytes = std::string(small_model_start) + std::string(1024, '\x07');
  write_file(scratch.path() / "a.onnx", bytes);
  const graph::Model model = graph::Model::load(scratch.path() / "a.onnx");
  EXPECT_EQ(to_doubles(model.constant("w").value()), std::vector<double>(1024, 7));
  model.save(scratch.path() / "b.onnx");
  EXPECT_EQ(read_file(scratch.path() / "b.onnx"), bytes);
}

TEST(OnnxFile, IsRefusedWhenCutShortAtAnyLength) {
  const Scratch scratch;
  const fs::path path = scratch.path() / "a.onnx";
  write_file(path, std::string(small_model_start) + std::string(1024, '\x07'));
  for (uintmax_t length = fs::file_size(path); length-- > 0;) {
    fs::resize_file(path, length);
    ASSERT_THAT(error_of([&] { graph::Model::load(path); }), HasSubstr("is not a whole ONNX model")) << length;
  }
}

TEST(OnnxFile, LengthsAbove4GiBAreRead) {
  const Scratch scratch;
  const fs::path path = scratch.path() / "a.onnx";
  // The same model with 2^32 values. They are a hole in the file, so they take no space.
  const std::string_view start =
      "\x08\x08\x3a\x97\x80\x80\x80\x10\x2a\x91\x80\x80\x80\x10\x08\x80\x80\x80\x80\x10\x10\x02\x42\x01w"
      "\x4a\x80\x80\x80\x80\x10";
  write_file(path, start);
  fs::resize_file(path, start.size() + (uint64_t{1} << 32));
  EXPECT_EQ(graph::Model::load(path).properties().at("parameters"), "4294967296");
}

TEST(Encodings, GiveTheKnownValues) {
  EXPECT_EQ(sha256_of_text("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(store::percent_encoded("a b/\xc3\xa9~%2F_-.onnx", true), "a%20b/%C3%A9%7E%252F_-.onnx");
  EXPECT_EQ(store::percent_encoded("refs/pr/1", false), "refs%2Fpr%2F1");
  EXPECT_EQ(store::percent_encoded("", true), "");
}

TEST(Scope, ReadsBothExporters) {
  EXPECT_EQ(graph::scope_from_name("/layer3/layer3.2/conv3/Conv"), "layer3.2.conv3");
  EXPECT_EQ(graph::scope_from_name("/Add"), "");
  EXPECT_EQ(graph::scope_from_metadata("['', 'layer3', 'layer3.2', 'layer3.2.conv3', 'conv2d_7']"), "layer3.2.conv3");
  EXPECT_EQ(graph::scope_from_metadata("['', 'add']"), "");
}

}  // namespace
}  // namespace twinrun
