// The stage before the network: whether two programs feed it the same, and which of their settings differ.
#pragma once

#include <map>

#include "apps/pairing.h"
#include "apps/pictures/recovery.h"
#include "apps/stage_report.h"

namespace twinrun {

using RecipePair = std::array<std::optional<PictureRecipe>, 2>;

// Whether every input of every call is the same on both sides, but for the rounding of its type.
bool have_same_inputs(const NetworkPair& network);
// Whether one side feeds a picture as whole numbers, and the other as reals.
bool takes_other_types(const NetworkPair& network);
// Whether the inputs are rows of whole numbers, such as tokens and their mask, which only padding at the end tells
// apart.
bool is_only_padded(const NetworkPair& network);

class PreprocessingStage {
 public:
  explicit PreprocessingStage(const ProgramInputs& inputs) : inputs_(&inputs) {}

  // Adds what the inputs of one network show.
  void judge(const NetworkPair& network);

  const StageReport& report() const { return report_; }
  bool has_reordered_pillars() const { return has_reordered_pillars_; }
  // Both inputs of the calls that differ most, and their difference.
  const Gallery& gallery() const { return gallery_; }

  // Recovers the recipes of up to that many more of the network's calls. Returns all that are known, by the file's
  // name.
  const std::map<std::string, RecipePair>& recipes(const NetworkPair& network, size_t most);

 private:
  struct PictureInput {
    const CallPair* pair = nullptr;
    std::array<Tensor, 2> tensors;  // In their own layouts.
  };

  std::optional<PictureInput> picture_in(const NetworkPair& network, const CallPair& pair) const;
  std::vector<const fs::path*> likeliest_files(const PictureInput& input);
  // The name of the input's file, if the recipe of a side was recovered from it.
  std::optional<std::string> recover(const PictureInput& input);
  void judge_pictures(const NetworkPair& network, std::vector<std::pair<double, const CallPair*>> differing);
  void draw(const std::string& name, const PictureInput& input, const RecipePair& recipes);

  const ProgramInputs* inputs_;
  StageReport report_;
  bool has_reordered_pillars_ = false;
  Gallery gallery_;
  std::map<std::string, RecipePair> recipes_;
  std::map<std::pair<fs::path, size_t>, std::optional<std::string>> files_;  // By the reference's call and its row.
  RecipePair last_;
  size_t failures_ = 0;
  std::vector<std::array<std::vector<double>, 2>> thumbnails_;  // Of each file, whole and cropped.
};

}  // namespace twinrun
