// Greedy decoding of a recording by an encoder-decoder, such as Whisper.
#pragma once

#include "text/text_model.h"

namespace twinrun {

// The runner holds the decoder or the encoder, and the other part is loaded from beside it.
std::unique_ptr<TextModel> make_transcriber(const TextTask& task, std::shared_ptr<Runner> runner);

}  // namespace twinrun
