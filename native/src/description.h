// This file reads runtime.json. npucore's docs/runtime.schema.json explains each field.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "npucore.h"

namespace npucore {

using Settings = std::map<std::string, std::string>;

constexpr int64_t kDynamic = -1;
constexpr int64_t kMostThreads = 1024;
constexpr int64_t kMostFrameSide = 8192;

struct ElementType {
  const char* name;
  int onnx_number;
  size_t bytes;
};

struct Tensor {
  std::string name;
  const ElementType* type = nullptr;
  std::vector<int64_t> shape;
  std::string layout;
  float scale = 0;
  int32_t zero_point = 0;

  bool is_static() const;
  // Returns 0 if the shape is not static.
  size_t bytes() const;
  // Returns the tensor as the C interface shows it. The result points into this one.
  npucore_tensor view() const;
};

struct Port {
  Tensor tensor;
  std::string name_in_file;
};

struct Provider {
  std::string name;
  Settings options;
  int threads = 0;
  std::string library;
  Settings library_options;
  std::vector<std::string> folder_variables;
  std::optional<Settings> simulator_options;
  std::string simulator_obstacle;
  std::string performance_option;
  std::vector<std::string> performance_modes;
  std::vector<std::string> momentary_modes;
  std::string resting_mode;
  std::string dynamic_performance_option;

  bool is_cpu() const { return name == "CPUExecutionProvider"; }
};

struct Part {
  std::string file;
  std::string processor;
  std::optional<Provider> provider;
  std::string vendor_runtime;
  Settings config;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

// The output feeds the input on the next step.
struct Tie {
  Tensor input;
  Tensor output;
};

struct Stage {
  uint32_t flag = 0;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<Part> parts;
  std::vector<Tie> state;
};

struct Variant {
  std::string name;
  std::vector<Stage> stages;
};

// These are the first preprocess steps, which the runtime does itself.
struct Scaling {
  std::string layout;
  std::array<int32_t, 9> yuv_weights{};
  int32_t yuv_black = 0;
  bool swaps_channels = false;
  std::string fit;
  std::array<int64_t, 2> size{};
  std::string interpolation;
  std::string matches;
  bool may_start_with_height = false;
  uint8_t border = 0;
  std::string crop;
  std::array<int64_t, 2> corner{};
  std::optional<std::array<int64_t, 2>> frame_size;
  Tensor output;
  Tensor placement;

  bool is_yuv() const { return layout != "nhwc"; }
  bool rounds_between_sides() const { return matches == "pillow" && interpolation != "nearest"; }
  size_t channels() const { return static_cast<size_t>(output.shape[3]); }
};

struct Checksum {
  std::string sha256;
  uint64_t size = 0;
};

struct Build {
  std::string target;
  bool is_cpu_fallback = false;
  std::vector<Variant> variants;  // A model of one shape has one, with no name.
  std::map<std::string, Checksum> files;
  std::optional<Scaling> scaling;
};

struct Chip {
  std::string name;
  std::vector<int64_t> soc_ids;
  std::string runs;
};

struct Description {
  std::string backend;
  std::vector<Build> builds;
  std::vector<Chip> chips;
};

// Throws an Error, which starts with `title`, if the text is damaged, foreign or too new.
Description parse_description(const std::string& text, const std::string& title);

}  // namespace npucore
