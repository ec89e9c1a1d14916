// Builds, answers and reads the requests "run_all", "time", "profile", "step" and "reset". docs/protocol.md describes
// them.
#pragma once

#include "protocol/channel.h"

namespace twinrun {

Message run_all_request(const std::vector<Tensors>& inputs);
Message time_request(const Tensors& inputs, const TimingRequest& request);
Message profile_request(const Tensors& inputs, size_t runs);
Message step_request(const Tensors& inputs, const std::vector<StateLink>& links);

// Carries out the request and returns the tensors of the reply, or nullopt for a request of another type.
std::optional<Tensors> answer(Session& session, const Message& request);

// These read the replies, and throw on one that is malformed.
std::vector<Tensors> outputs_from(Tensors reply, size_t runs);
Timing timing_from(const Tensors& reply);
std::vector<LayerTime> layer_times_from(const Tensors& reply);

}  // namespace twinrun
