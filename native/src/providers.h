// This file finds the device that runs a part, and adds its provider to a session's options.
#pragma once

#include "description.h"
#include "environment.h"
#include "options.h"

namespace npucore {

// Returns what will run the part: "device", "host" or "vendor_simulator".
const char* add_provider(Environment& environment, const Part& part, const Options& options,
                         OrtSessionOptions* session_options);

}  // namespace npucore
