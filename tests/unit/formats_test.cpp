#include "formats/npy.h"
#include "formats/onnx_tensor.h"
#include "formats/safetensors.h"
#include "graph/scope.h"
#include "runtime/process.h"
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

TEST(Scope, ReadsBothExporters) {
  EXPECT_EQ(graph::scope_from_name("/layer3/layer3.2/conv3/Conv"), "layer3.2.conv3");
  EXPECT_EQ(graph::scope_from_name("/Add"), "");
  EXPECT_EQ(graph::scope_from_metadata("['', 'layer3', 'layer3.2', 'layer3.2.conv3', 'conv2d_7']"), "layer3.2.conv3");
  EXPECT_EQ(graph::scope_from_metadata("['', 'add']"), "");
}

}  // namespace
}  // namespace twinrun
