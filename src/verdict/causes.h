// The table of causes: each reason for a mismatch that twinrun can prove. docs/causes.md and docs/boxes.md describe
// them.
#pragma once

#include "twinrun/backend.h"
#include "twinrun/result.h"
#include "verdict/port_correction.h"

namespace twinrun {

enum class CauseKind {
  activation,
  output_scale,
  output_layout,
  output_order,
  ties,
  shape,
  input_channel_order,
  input_scale,
  input_layout,
  input_order,
  overflow,
  reduced_precision,
  nondeterministic,
  stale_state,
  optimizer,
  train_mode,
  frozen_shape,
  int8_saturation,
  lossy,
  padding,
  tree_threshold,
  cache,
  calibration,
  hidden_state,
  xy_swapped,
  length_width_swapped,
  scale_offset,
  box_format,
  z_origin,
  yaw_units,
  yaw_convention,
  heading_flipped,
  frame_lag,
  class_offset,
  class_names,
  inputs_differ,
  pillar_cap,
  point_cap,
  input_resize,
  input_geometry,
  nms,
  score_threshold,
  tokenizer,
  chat_template,
  stop_tokens,
  pooling,
  config,
};

// What a cause acts on.
enum class CauseReach {
  nodes,       // Some nodes of the model, which locate can look for.
  whole_run,   // Every node alike. Each cut of the model would fail, or fail at random, so locate blames none.
  box_places,  // Where the boxes lie, so it explains boxes that found no partner.
  box_traits,  // Something else about the boxes, such as their class. They stay where they are.
};

struct CauseRow {
  CauseKind kind;
  std::string_view name;  // In results.
  CauseReach reach;
};

std::span<const CauseRow> cause_table();
const CauseRow& row_of(CauseKind kind);

// A cause inside twinrun. Its first fields are those of the public Cause.
struct ProvedCause {
  CauseKind kind;
  std::string evidence;
  std::string advice;
  std::vector<std::string> outputs;  // Those that it explains. Empty if it explains all.
  std::string node;
  std::vector<PortCorrection> corrections;  // Together they undo it. Empty if it is not at an input or an output.
  std::vector<Option> settings;             // Options of the test side's back end. Each cures it alone.
};

inline constexpr const char* frozen_shape_advice =
    "Look for len(), int(), .item(), .stride() or an `if` on a size, which tracing turns into a constant. Or export "
    "with the size that you run.";

Cause to_result(const ProvedCause& cause);

}  // namespace twinrun
