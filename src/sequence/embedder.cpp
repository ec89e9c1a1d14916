#include "sequence/embedder.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "model/folder.h"

namespace twinrun {

Embedder::Embedder(const ModelOnBackend& decoder)
    : table_(std::make_shared<Runner>(decoder.with_part(embedder_beside(decoder.model).value_or("")))) {
  if (const auto file = vision_encoder_beside(decoder.model))
    vision_ = std::make_shared<Runner>(decoder.with_part(*file));
}

Tensor Embedder::features_of(const Tensors& pictures) const {
  if (!vision_)
    fail_input(
        "a prompt has a picture, and no vision_encoder or vision_embeddings_model lies beside {}. Put that there",
        table_->side().model.string());
  for (const Port& port : vision_->signature().value_or(Signature()).ports) {
    if (find(pictures, port.name) == nullptr)
      fail_input("{} takes '{}', and the model's processor gives {}. Compare that file by itself, with --inputs",
                 vision_->side().model.string(), port.name, quoted_list(names_of(pictures)));
  }
  return astype(vision_->run(pictures).front().tensor, DType::float32);
}

Tensor Embedder::embeddings(const Tensor& ids, const Tensors& pictures, std::optional<int64_t> image_token) const {
  Tensor embedded = copy(astype(table_->run({{"input_ids", ids}}).front().tensor, DType::float32));
  if (pictures.empty()) return embedded;
  const Tensor features = features_of(pictures);
  const std::span<const int64_t> tokens = ids.values<int64_t>();
  const size_t width = embedded.size() / tokens.size();
  const size_t rows = features.size() / width;
  // A model may pick the picture's token itself, after its prompt.
  const auto places = static_cast<size_t>(std::ranges::count(tokens, image_token.value_or(-1)));
  if (!std::cmp_equal(features.shape().back(), width) || rows > places)
    fail_input(
        "{} gives {}, and the prompt has {} of the size {} for them. twinrun cannot make the step between the two, so "
        "compare the parts one by one, with --inputs",
        vision_->side().model.string(), shape_text(features.shape()), counted(places, "place"), width);
  for (size_t place = 0, row = 0; place < tokens.size() && row < rows; ++place) {
    if (tokens[place] == image_token)
      std::ranges::copy(features.values<float>().subspan(row++ * width, width),
                        embedded.mutable_values<float>().subspan(place * width).begin());
  }
  return embedded;
}

}  // namespace twinrun
