// The parts of the JSON that several jobs, and recordings, share.
#pragma once

#include "core/json.h"
#include "twinrun/result.h"

namespace twinrun {

Json json_of(const Provenance& provenance);
Json json_of(const BackendReport& backend);
Json json_of(const Failure& failure);
Json json_of(const Cause& cause);
Json json_of(const Port& port);
Json json_of(const Shard& shard);

// These throw the JSON library's exceptions if a field is missing or has the wrong type.
Provenance provenance_from_json(const Json& json);
BackendReport backend_from_json(const Json& json);
Failure failure_from_json(const Json& json);
Shard shard_from_json(const Json& json);
// Returns nothing for null. An unknown word becomes Verdict::error, so that a damaged result cannot pass as a match.
std::optional<Verdict> verdict_from_json(const Json& json);

}  // namespace twinrun
