// This file checks the caller's options.
#pragma once

#include <filesystem>
#include <string>

#include "npucore.h"

namespace npucore {

struct Options {
  std::filesystem::path onnxruntime;
  std::filesystem::path provider_folder;
  std::string target;
  std::string performance_mode;
  uint32_t stages = NPUCORE_PREPROCESS | NPUCORE_NETWORK | NPUCORE_POSTPROCESS;
  int threads = 0;
  bool allow_cpu_fallback = false;
};

// Returns the defaults if `given` is null.
Options read_options(const npucore_options* given);

}  // namespace npucore
