// Divides the work of one run among shards.
#pragma once

#include "core/fail.h"
#include "core/file.h"
#include "twinrun/result.h"

namespace twinrun {

inline void check_shard(const Shard& shard) {
  if (shard.index < 1 || shard.index > shard.count)
    fail_input("the shard is {}/{}; it takes I/N, with I from 1 to N", shard.index, shard.count);
}

// Whether this shard does the piece of work with that index. Pieces go to the shards round-robin.
inline bool belongs_to_shard(const std::optional<Shard>& shard, size_t piece) {
  return !shard || piece % shard->count == shard->index - 1;
}

// The shard's own subfolder, so that all shards can be given the same output folder.
inline fs::path folder_of(const std::optional<Shard>& shard, const fs::path& folder) {
  return shard ? folder / fmt::format("shard-{}-of-{}", shard->index, shard->count) : folder;
}

// A hash of a file's or a folder's content, which is the same for a copy on another machine. Every shard computes it,
// so of a file above 16 MB only the size and 256 evenly spaced blocks are hashed. It is empty if the path does not
// exist.
std::string content_stamp(const std::filesystem::path& path);

}  // namespace twinrun
