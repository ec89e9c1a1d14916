#include "core/shared_memory.h"

#include <algorithm>

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/json.h"
#include "formats/array_file.h"
#include "formats/npy.h"
#include "protocol/encoding.h"
#include "runtime/process.h"
#include "unit/support.h"

namespace twinrun {
namespace {

ino_t inode_of(int fd) {
  struct stat status{};
  EXPECT_EQ(fstat(fd, &status), 0);
  return status.st_ino;
}

Tensor in_pool(const BlockPool& pool, const Tensor& values) {
  Tensor tensor = pool.empty({{values.dtype(), values.shape()}}).front();
  std::copy_n(values.data(), values.nbytes(), tensor.mutable_data());
  return tensor;
}

void expect_same(const Tensors& got, const Tensors& sent) {
  ASSERT_EQ(got.size(), sent.size());
  for (size_t i = 0; i < sent.size(); ++i) {
    EXPECT_EQ(got[i].name, sent[i].name);
    EXPECT_TRUE(identical(got[i].tensor, sent[i].tensor)) << i;
  }
}

TEST(BlockPool, UsesABlockAgainOnlyOnceItsTensorsAreGone) {
  const BlockPool pool;
  Tensor view = rows_of(in_pool(pool, normal({4, 16})), 0, 1);
  const std::byte* first = view.data();
  const Tensor second = in_pool(pool, normal({4, 16}));
  EXPECT_NE(second.data(), first);
  view = {};
  EXPECT_EQ(in_pool(pool, normal({2, 16})).data(), first);
}

TEST(BlockPool, TurnsToOrdinaryMemoryBeforeDescriptorsRunOut) {
  const BlockPool pool;
  std::vector<Tensor> kept(100);
  for (Tensor& tensor : kept) tensor = in_pool(pool, normal({16}));
  EXPECT_NE(SharedBlock::holding(kept.front().data()), nullptr);
  EXPECT_EQ(SharedBlock::holding(kept.back().data()), nullptr);
}

TEST(SharedBlock, TravelsWithoutACopyAndCannotBeWrittenByTheReader) {
  const Tensor whole = in_pool(BlockPool(), normal({300, 16}));
  const Tensors sent = {{"x", rows_of(whole, 200, 7)}, {"none", normal({0})}};
  const Encoded encoded = encode({.type = "run", .tensors = sent});
  EXPECT_EQ(inode_of(encoded.memory.get()), inode_of(SharedBlock::holding(whole.data())->fd()));
  expect_same(decode(encoded).tensors, sent);
  EXPECT_EQ(pwrite(encoded.memory.get(), "x", 1, 0), -1);
  EXPECT_EQ(mmap(nullptr, 64, PROT_WRITE, MAP_SHARED, encoded.memory.get(), 0), MAP_FAILED);
}

TEST(SharedBlock, IsCopiedWhereATensorIsUnalignedOrElsewhere) {
  const Tensor whole = in_pool(BlockPool(), normal({8, 3}));
  for (const Tensors& sent : {Tensors{{"x", rows_of(whole, 1, 2)}}, Tensors{{"x", whole}, {"y", normal({5})}}})
    expect_same(decode(encode({.type = "run", .tensors = sent})).tensors, sent);
}

TEST(SharedBlock, OfADataFileIsForWorkersAlone) {
  const Scratch scratch;
  const Tensor values = normal({300, 16});
  write_npy(scratch.path() / "x.npy", values);
  const ArrayFile array = open_arrays(scratch.path() / "x.npy").front();
  const Encoded encoded = encode({.type = "run", .tensors = {{"x", array.map(100, 150).value()}}});
  EXPECT_EQ(inode_of(encoded.memory.get()), inode_of(array.file->fd()));
  expect_same(decode(encoded, true).tensors, {{"x", rows_of(values, 100, 150)}});
  EXPECT_THAT(error_of([&] { decode(encoded); }), HasSubstr("not sealed"));
  fs::resize_file(scratch.path() / "x.npy", 5000);
  EXPECT_FALSE(array.map(100, 150));
}

TEST(Repeat, ListsAlikeRunsOnceAndOthersInFull) {
  const Tensor rows = normal({2000, 5});
  Tensors sent;
  for (size_t i = 0; i < 1000; ++i) {
    sent.push_back({"a", rows_of(rows, 2 * i, 2)});
    sent.push_back({"b", astype(rows_of(rows, i, 1), DType::float16)});
  }
  const auto listed = [&](bool may_repeat) {
    const Encoded encoded = encode({.type = "run_all", .tensors = sent}, may_repeat);
    expect_same(decode(encoded).tensors, sent);
    return parse_json(encoded.json, "")["tensors"].size();
  };
  EXPECT_EQ(listed(true), 2);
  EXPECT_EQ(listed(false), 2000);
  sent.back().tensor = sent.back().tensor.reshape({5, 1});
  EXPECT_EQ(listed(true), 2000);
}

TEST(Repeat, CannotReachOutsideTheMemory) {
  const Tensor row = normal({16});
  const auto error = [&](uint64_t repeat, uint64_t step) {
    Encoded encoded = encode({.type = "ok", .tensors = {{"x", row}, {"x", row}}}, true);
    Json json = parse_json(encoded.json, "");
    json["repeat"] = repeat;
    json["tensors"][0]["step"] = step;
    encoded.json = dump_json(json);
    return error_of([&] { decode(encoded); });
  };
  EXPECT_THAT(error(3, 64), HasSubstr("outside its memory"));
  EXPECT_THAT(error(3, uint64_t{1} << 63), HasSubstr("outside its memory"));
  EXPECT_THAT(error(2, 4), HasSubstr("outside its memory"));
  EXPECT_THAT(error(uint64_t{1} << 40, 0), HasSubstr("repeats"));
  EXPECT_THAT(error(0, 64), HasSubstr("repeats"));
}

}  // namespace
}  // namespace twinrun
