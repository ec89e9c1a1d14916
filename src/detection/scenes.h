// Draws both sides' boxes for the HTML report.
#pragma once

#include "detection/matching.h"
#include "twinrun/boxes.h"

namespace twinrun {

// If all coordinates are below this, they are shares of the picture's size and not pixels.
inline constexpr double largest_normalized_coordinate = 2;

// The outlines' kinds are: reference, test, missing, extra. Unmatched boxes come last, so that they are drawn on top
// and are kept when there are too many.
std::vector<Outline> outlines_of(const MatchedFrame& frame, View view, bool camera_axes,
                                 double least_score = -INFINITY);
// Outlines in the picture's pixels, or in shares of its size, on that picture shrunk to at most `longest` pixels.
Scene on_picture(std::vector<Outline> outlines, const Tensor& pixels, int64_t longest);

// Draws the frames that differ most. The background is the frame's picture, or its point cloud from above, if the user
// gave those. `pixels_of` gives a frame's picture by its name, in place of a file.
Gallery draw_worst_frames(const Matching& matching, const BoxComparison& result, const BoxesOptions& options,
                          const std::function<Tensor(const std::string&)>& pixels_of = {});

}  // namespace twinrun
