// The whole public API.
#pragma once

#include "twinrun/apps.h"
#include "twinrun/bench.h"
#include "twinrun/bisect.h"
#include "twinrun/boxes.h"
#include "twinrun/eval.h"
#include "twinrun/fix.h"
#include "twinrun/jobs.h"
#include "twinrun/quantize.h"
#include "twinrun/report.h"
#include "twinrun/score.h"
#include "twinrun/selftest.h"
#include "twinrun/suite.h"
