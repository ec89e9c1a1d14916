#include "evaluation/scoring/collector.h"

namespace twinrun {

std::unique_ptr<Collector> make_collector(const Plan& plan) {
  constexpr std::array makers = {collect_classes,    collect_label_sets, collect_classes,
                                 collect_detections, collect_lidar,      collect_pixels};
  return makers[static_cast<size_t>(plan.dataset.task)](plan);
}

}  // namespace twinrun
