// This file reads the command line of npucore-run.
#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "npucore.h"

extern const char* const kUsage;

// This is a mistake in the command line or in the user's files.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Arguments {
  std::string model;
  std::map<std::string, std::string> input_files;
  std::string output_folder;
  std::string variant;
  npucore_frame frame{};  // Its height is 0 unless --frame is given.
  int samples = 1;
  int runs = 0;
  int warmup = 10;
  bool wants_help = false;

  std::string onnxruntime;
  std::string provider_folder;
  std::string target;
  std::string performance_mode;
  uint32_t stages = 0;
  int threads = 0;
  bool allow_cpu_fallback = false;

  // The result points into these arguments.
  npucore_options options() const;
};

Arguments parse_arguments(const std::vector<std::string>& words);
