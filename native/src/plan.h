// This file chooses a build, and works out which tensor each of its parts reads and writes.
#pragma once

#include <vector>

#include "description.h"
#include "system.h"

namespace npucore {

// Returns the build for the chip named `target`, or for the reported one if `target` is empty.
const Build& choose_build(const Description& description, const std::string& target,
                          const ChipReport& report);

// A plan numbers its tensors by their position in `tensors`. It points into its build.
struct Plan {
  struct Step {
    const Part* part = nullptr;
    bool is_network = false;
    std::vector<size_t> inputs;
    std::vector<size_t> outputs;
  };
  // An endpoint is an input or an output as the application sees it.
  struct Endpoint {
    const Tensor* described = nullptr;
    size_t tensor = 0;
  };
  struct Feedback {
    Endpoint input;
    Endpoint output;
  };

  const Variant* variant = nullptr;
  std::vector<const Tensor*> tensors;
  std::vector<Endpoint> inputs;
  std::vector<Endpoint> outputs;
  std::vector<Feedback> state;
  std::vector<Step> steps;
  uint32_t stages = 0;
  const Scaling* scaling = nullptr;  // Its placement is the first tensor.
  bool takes_frames = false;         // The first input's tensor is then what the scaler writes.
};

// Returns a plan for each variant, with those of `stages` that it has. All have the same state.
std::vector<Plan> make_plans(const Build& build, uint32_t stages);

}  // namespace npucore
