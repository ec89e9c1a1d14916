// Recovers a recipe from a picture file and the tensor that a program made of it, by making that tensor again.
#pragma once

#include "apps/pictures/recipe.h"

namespace twinrun {

// A picture file, decoded with and without the turn that its EXIF data ask for.
class PictureFile {
 public:
  explicit PictureFile(const fs::path& path);

  // The tensor must have a picture's shape. `like` is tried first, so that what fits both is the same in both.
  std::optional<PictureRecipe> recipe_of(const Tensor& tensor, const PictureRecipe* like = nullptr) const;

  // In BGR.
  const Tensor& pixels() const { return pixels_[0]; }

 private:
  std::array<Tensor, 2> pixels_;
  bool has_exif_;
  bool is_jpeg_;
};

}  // namespace twinrun
