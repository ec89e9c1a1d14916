// What the checks of the shipped files share.
#pragma once

#include <array>

#include "sequence/text_codec.h"
#include "verdict/causes.h"

namespace twinrun {

// The folders that one part comes from: the reference's, and the test side's.
class ShippedPair {
 public:
  ShippedPair(std::array<fs::path, 2> folders, std::array<ModelOnBackend, 2> sides, const Settings& settings)
      : folders_(std::move(folders)), sides_(std::move(sides)), settings_(settings) {}

  // It answers for the reference, in place of a worker that would have to be started. It may be null.
  void borrow(TextCodec* codec) { borrowed_ = codec; }
  const fs::path& folder(size_t side) const { return folders_[side]; }
  TextCodec& codec(size_t side);
  // What to do about a part that differs, given what one does where it is a file of its own.
  std::string advice(const std::string& for_folder) const;
  // Both sides answer at once.
  std::array<Json, 2> ask(const std::string& question, const Json& argument);
  // An empty object if that side lacks the file.
  Json read(size_t side, const std::string& name) const;

 private:
  std::array<fs::path, 2> folders_;
  std::array<ModelOnBackend, 2> sides_;
  const Settings& settings_;
  std::array<std::optional<TextCodec>, 2> codecs_;
  TextCodec* borrowed_ = nullptr;
};

struct ShippedFinding {
  std::optional<ProvedCause> cause;
  std::vector<std::string> notes;  // Differences that are no fault.
  bool has_compared = true;
  std::string doubt;     // Why a difference is neither a fault nor harmless, as sentences.
  std::string coverage;  // What was found to agree, if that is not everything.
};

// As JSON, and cut short.
std::string shown(const Json& value);

// As in "normalizer.lowercase is false, and true in the reference", for the first few values that differ. Empty if none
// does.
std::string differing_settings(const Json& reference, const Json& test);

}  // namespace twinrun
