#pragma once

#include "core/fail.h"
#include "core/file.h"
#include "twinrun/result.h"

namespace twinrun {

inline void check_shard(const Shard& shard) {
  if (shard.index < 1 || shard.index > shard.count)
    fail_input("the shard is {}/{}; it takes I/N, with I from 1 to N", shard.index, shard.count);
}

// Pieces of work are dealt out in turn.
inline bool is_dealt_to(const std::optional<Shard>& shard, size_t piece) {
  return !shard || piece % shard->count == shard->index - 1;
}

// Shards that are given one folder each keep to a part of it.
inline fs::path folder_of(const std::optional<Shard>& shard, const fs::path& folder) {
  return shard ? folder / fmt::format("shard-{}-of-{}", shard->index, shard->count) : folder;
}

// The same for a copy on another machine. Every shard reads it, so a file above 16 MB counts by its size and by 256
// blocks from all over it. Empty for what is not on this machine.
std::string content_stamp(const std::filesystem::path& path);

}  // namespace twinrun
