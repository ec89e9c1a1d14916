#include "verdict/causes.h"

#include <algorithm>
#include <array>

namespace twinrun {
namespace {

constexpr std::array cause_rows = {
    CauseRow{CauseKind::activation, "activation", CauseReach::nodes},
    CauseRow{CauseKind::output_scale, "output_scale", CauseReach::nodes},
    CauseRow{CauseKind::output_layout, "output_layout", CauseReach::nodes},
    CauseRow{CauseKind::output_order, "output_order", CauseReach::nodes},
    CauseRow{CauseKind::ties, "ties", CauseReach::nodes},
    CauseRow{CauseKind::shape, "shape", CauseReach::nodes},
    CauseRow{CauseKind::input_channel_order, "input_channel_order", CauseReach::whole_run},
    CauseRow{CauseKind::input_scale, "input_scale", CauseReach::whole_run},
    CauseRow{CauseKind::input_layout, "input_layout", CauseReach::whole_run},
    CauseRow{CauseKind::input_order, "input_order", CauseReach::whole_run},
    CauseRow{CauseKind::overflow, "overflow", CauseReach::nodes},
    CauseRow{CauseKind::reduced_precision, "reduced_precision", CauseReach::nodes},
    CauseRow{CauseKind::nondeterministic, "nondeterministic", CauseReach::whole_run},
    CauseRow{CauseKind::stale_state, "stale_state", CauseReach::whole_run},
    CauseRow{CauseKind::optimizer, "optimizer", CauseReach::nodes},
    CauseRow{CauseKind::train_mode, "train_mode", CauseReach::whole_run},
    CauseRow{CauseKind::frozen_shape, "frozen_shape", CauseReach::nodes},
    CauseRow{CauseKind::int8_saturation, "int8_saturation", CauseReach::nodes},
    CauseRow{CauseKind::lossy, "lossy", CauseReach::nodes},
    CauseRow{CauseKind::padding, "padding", CauseReach::nodes},
    CauseRow{CauseKind::tree_threshold, "tree_threshold", CauseReach::nodes},
    CauseRow{CauseKind::cache, "cache", CauseReach::nodes},
    CauseRow{CauseKind::calibration, "calibration", CauseReach::nodes},
    CauseRow{CauseKind::hidden_state, "hidden_state", CauseReach::whole_run},
    CauseRow{CauseKind::xy_swapped, "xy_swapped", CauseReach::box_places},
    CauseRow{CauseKind::length_width_swapped, "length_width_swapped", CauseReach::box_places},
    CauseRow{CauseKind::scale_offset, "scale_offset", CauseReach::box_places},
    CauseRow{CauseKind::box_format, "box_format", CauseReach::box_places},
    CauseRow{CauseKind::z_origin, "z_origin", CauseReach::box_places},
    CauseRow{CauseKind::yaw_units, "yaw_units", CauseReach::box_places},
    CauseRow{CauseKind::yaw_convention, "yaw_convention", CauseReach::box_places},
    CauseRow{CauseKind::heading_flipped, "heading_flipped", CauseReach::box_traits},
    CauseRow{CauseKind::frame_lag, "frame_lag", CauseReach::box_places},
    CauseRow{CauseKind::class_offset, "class_offset", CauseReach::box_traits},
    CauseRow{CauseKind::class_names, "class_names", CauseReach::box_traits},
    CauseRow{CauseKind::inputs_differ, "inputs_differ", CauseReach::box_places},
    CauseRow{CauseKind::pillar_cap, "pillar_cap", CauseReach::box_places},
    CauseRow{CauseKind::point_cap, "point_cap", CauseReach::box_places},
    CauseRow{CauseKind::input_resize, "input_resize", CauseReach::whole_run},
    CauseRow{CauseKind::input_geometry, "input_geometry", CauseReach::whole_run},
    CauseRow{CauseKind::nms, "nms", CauseReach::box_traits},
    CauseRow{CauseKind::score_threshold, "score_threshold", CauseReach::box_traits},
    CauseRow{CauseKind::tokenizer, "tokenizer", CauseReach::whole_run},
    CauseRow{CauseKind::chat_template, "chat_template", CauseReach::whole_run},
    CauseRow{CauseKind::stop_tokens, "stop_tokens", CauseReach::whole_run},
    CauseRow{CauseKind::pooling, "pooling", CauseReach::whole_run},
    CauseRow{CauseKind::config, "config", CauseReach::whole_run},
};

// row_of indexes the table by kind.
static_assert(std::ranges::is_sorted(cause_rows, {}, &CauseRow::kind) &&
              cause_rows.size() == static_cast<size_t>(cause_rows.back().kind) + 1);

}  // namespace

std::span<const CauseRow> cause_table() { return cause_rows; }

const CauseRow& row_of(CauseKind kind) { return cause_rows.at(static_cast<size_t>(kind)); }

Cause to_result(const ProvedCause& cause) {
  return {std::string(row_of(cause.kind).name), cause.evidence, cause.advice, cause.outputs, cause.node};
}

}  // namespace twinrun
