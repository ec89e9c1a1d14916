// Tells a convolution that is computed by a less exact algorithm from one that is computed wrongly.
#pragma once

#include "diagnosis/locate/finding.h"

namespace twinrun {

// Winograd's algorithm, like an FFT, computes a whole tile of results from one transform of its inputs. So the rounding
// of one large input shows in results that do not depend on that input, which no direct convolution does. True if that
// is seen on the finding's back end, and the finding's error is no larger than such an algorithm's.
bool is_winograd_error(const Finding& finding, const ModelOnBackend& reference);

// Rewrites the texts of such a finding, so that they do not call the kernel wrong.
void describe_as_winograd(Finding& finding);

}  // namespace twinrun
