// The whole public API.
#pragma once

#include "twinrun/jobs.h"
#include "twinrun/report.h"
