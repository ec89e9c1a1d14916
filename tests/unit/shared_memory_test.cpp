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
#include "protocol/reply_memory.h"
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

// Both ends of a worker's replies.
struct Replies {
  Tensors next(const Tensors& outputs) {
    const bool released = decode(encode({.type = "run", .released = watch.is_released()})).released;
    const Encoded encoded = encode({.type = "ok", .tensors = memory.place(outputs, released)});
    file = Descriptor(dup(encoded.memory.get()));
    Tensors reply = decode(encoded).tensors;
    watch.watch(reply);
    return reply;
  }

  ReplyWatch watch;
  ReplyMemory memory;
  Descriptor file;
};

Tensors outputs_of(int value, int64_t rows = 1024) {
  const Shape shape = {rows, 1024};
  return {{"y", from_doubles(DType::float32, shape, std::vector<double>(element_count(shape), value))},
          {"none", normal({0})},
          {"z", normal({value + 1})}};
}

TEST(ReplyMemory, IsUsedAgainOnceReleased) {
  Replies replies;
  for (int i = 0; i < 2; ++i) replies.next(outputs_of(9));
  const Descriptor earlier = std::move(replies.file);
  const Tensors outputs = outputs_of(1);
  expect_same(replies.next(outputs), outputs);
  EXPECT_EQ(inode_of(replies.file.get()), inode_of(earlier.get()));
  const Tensors larger = outputs_of(2, 2000);
  expect_same(replies.next(larger), larger);
}

TEST(ReplyMemory, NeverChangesAReplyOfWhichAViewIsKept) {
  // The bits say which of six replies are kept. The fourth is small.
  for (int pattern = 1; pattern < 64; ++pattern) {
    Replies replies;
    std::map<int, Tensor> kept;
    for (int i = 0; i < 6; ++i) {
      const Tensors reply = replies.next(outputs_of(9 - i, i == 3 ? 1 : 1024));
      if ((pattern >> i & 1) != 0) kept[9 - i] = rows_of(reply.front().tensor, 0, 1);
    }
    for (const auto& [value, row] : kept) EXPECT_EQ(item(row, 0), value) << pattern;
  }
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
