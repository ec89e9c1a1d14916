// The stage of the network: whether two programs' networks give the same outputs for the same inputs.
#pragma once

#include "apps/exchange.h"
#include "apps/stage_report.h"
#include "twinrun/apps.h"

namespace twinrun {

// The jobs that judge a network, which lie in a higher layer.
struct EngineJobs {
  CompareResult (*locate)(const LocateOptions&);
  RunResult (*run)(const RunOptions&);
  CompareResult (*diff)(const DiffOptions&);
};

struct NetworkTask {
  const AppSides& sides;
  const AppsOptions& options;
  const EngineJobs& jobs;
  fs::path folder;  // For its files. It need not exist.
};

struct NetworkReport {
  StageReport stage;
  std::optional<Comparison> comparison;  // From the engine, if that was needed.
};

// The largest error of any call's outputs, as a multiple of what the stated bound for fp32 allows. It is infinite if
// the outputs cannot be paired, or are all constant.
double outputs_apart(const NetworkPair& network);

// Each call of both sides was made on the inputs that the side `source` has recorded.
NetworkReport judge_network(const NetworkPair& network, size_t source, const NetworkTask& task);

}  // namespace twinrun
