#include "plan.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "error.h"

namespace npucore {
namespace {

bool is_same_name(const std::string& first, const std::string& second) {
  const auto is_same_letter = [](unsigned char one, unsigned char other) {
    return std::tolower(one) == std::tolower(other);
  };
  return std::equal(first.begin(), first.end(), second.begin(), second.end(), is_same_letter);
}

const Chip* find_known_chip(const Description& description, const ChipReport& report) {
  for (const Chip& chip : description.chips) {
    if (is_same_name(chip.name, report.name)) return &chip;
  }
  for (const Chip& chip : description.chips) {
    const auto& ids = chip.soc_ids;
    if (report.soc_id && std::count(ids.begin(), ids.end(), *report.soc_id) != 0) return &chip;
  }
  return nullptr;
}

// A shape may become more or less known from one part to the next, but never another shape.
bool can_feed(const Tensor& given, const Tensor& wanted) {
  const auto can_match = [](int64_t one, int64_t other) {
    return one == other || one == kDynamic || other == kDynamic;
  };
  const auto& shape = given.shape;
  return given.type == wanted.type && given.scale == wanted.scale &&
         given.zero_point == wanted.zero_point &&
         std::equal(shape.begin(), shape.end(), wanted.shape.begin(), wanted.shape.end(),
                    can_match);
}

Error damaged(const std::string& problem) {
  return {NPUCORE_ERROR_FILE, "runtime.json is damaged: " + problem + ". Export the model again."};
}

// A scope knows the latest tensor of each name.
class Scope {
 public:
  explicit Scope(Plan& plan) : plan_(plan) {}

  size_t define(const Tensor& tensor) {
    plan_.tensors.push_back(&tensor);
    return latest_[tensor.name] = plan_.tensors.size() - 1;
  }

  size_t find(const Tensor& wanted) const {
    const auto found = latest_.find(wanted.name);
    if (found == latest_.end() || !can_feed(*plan_.tensors[found->second], wanted)) {
      throw damaged("nothing gives " + in_quotes(wanted.name) + " as it is described");
    }
    return found->second;
  }

 private:
  Plan& plan_;
  std::map<std::string, size_t> latest_;
};

void add_inputs(const Stage& stage, Scope& scope, Plan& plan) {
  for (const Tensor& input : stage.inputs) {
    if (!input.is_static()) {
      throw Error(NPUCORE_ERROR_UNSUPPORTED, in_quotes(input.name) +
                                                 " has no fixed shape, so a run cannot start "
                                                 "there. Include the stage ahead of it.");
    }
    const bool is_frame = plan.takes_frames && plan.scaling->frame_size;
    plan.inputs.push_back({&input, scope.define(is_frame ? plan.scaling->output : input)});
  }
}

// The state's buffer trusts that it is the same in all variants, and that their outputs differ
// from it in nothing but the size of one and the same axis.
void require_one_state(const std::vector<Plan>& plans, size_t index) {
  const Tensor& state = *plans[0].state[index].input.described;
  std::set<size_t> axes;
  for (const Plan& plan : plans) {
    const Tensor& input = *plan.state[index].input.described;
    Tensor output = *plan.state[index].output.described;
    const bool have_bytes = input.bytes() != 0 && output.bytes() != 0;
    for (size_t axis = 0; axis < std::min(state.shape.size(), output.shape.size()); ++axis) {
      if (output.shape[axis] != state.shape[axis]) axes.insert(axis);
      output.shape[axis] = state.shape[axis];
    }
    if (!have_bytes || axes.size() > 1 || input.name != state.name || !can_feed(input, state) ||
        !can_feed(output, state)) {
      throw damaged(in_quotes(output.name) + " cannot feed " + in_quotes(state.name));
    }
  }
}

// Returns the latest tensor from `first` on that is just as described. A conversion for the
// application may have taken over its name.
size_t find_source(const Plan& plan, size_t first, const Tensor& wanted) {
  for (size_t index = plan.tensors.size(); index-- > first;) {
    const Tensor& given = *plan.tensors[index];
    if (given.name == wanted.name && given.is_static() && can_feed(given, wanted)) return index;
  }
  throw damaged("nothing gives the state " + in_quotes(wanted.name) + " as it is described");
}

void add_parts(const Stage& stage, Scope& scope, Plan& plan) {
  const size_t first_state = plan.tensors.size();
  for (const Tie& tie : stage.state) scope.define(tie.input);
  const size_t first_result = plan.tensors.size();
  for (const Part& part : stage.parts) {
    Plan::Step step{&part, stage.flag == NPUCORE_NETWORK, {}, {}};
    for (const Port& port : part.inputs) step.inputs.push_back(scope.find(port.tensor));
    for (const Port& port : part.outputs) step.outputs.push_back(scope.define(port.tensor));
    plan.steps.push_back(std::move(step));
  }
  for (size_t index = 0; index < stage.state.size(); ++index) {
    const Tie& tie = stage.state[index];
    plan.state.push_back({{&tie.input, first_state + index},
                          {&tie.output, find_source(plan, first_result, tie.output)}});
  }
}

Plan make_plan(const Variant& variant, const Build& build, uint32_t stages) {
  Plan plan;
  plan.variant = &variant;
  Scope scope(plan);
  if (build.scaling) {
    plan.scaling = &*build.scaling;
    plan.takes_frames = (variant.stages[0].flag & stages) != 0;
    scope.define(plan.scaling->placement);
  }
  for (const Stage& stage : variant.stages) {
    if ((stage.flag & stages) == 0) continue;
    if (plan.stages == 0) add_inputs(stage, scope, plan);
    plan.stages |= stage.flag;
    add_parts(stage, scope, plan);
    plan.outputs.clear();
    for (const Tensor& output : stage.outputs)
      plan.outputs.push_back({&output, scope.find(output)});
  }
  if (plan.stages == 0) {
    throw Error(NPUCORE_ERROR_ARGUMENT, "the model has none of these stages. Ask for its network.");
  }
  return plan;
}

}  // namespace

const Build& choose_build(const Description& description, const std::string& target,
                          const ChipReport& report) {
  std::vector<std::string> targets;
  for (const Build& build : description.builds) {
    if (!build.is_cpu_fallback) targets.push_back(build.target);
  }
  if (description.chips.empty()) return description.builds[0];  // It runs on any machine.
  const Chip* chip = find_known_chip(description, target.empty() ? report : ChipReport{target, {}});
  if (chip == nullptr && !target.empty()) {
    throw Error(NPUCORE_ERROR_ARGUMENT, "there is no chip " + in_quotes(target) +
                                            ". The model was built for " + listed(targets) + ".");
  }
  if (chip == nullptr) {
    // The device refuses a build that does not suit it, so the only one is worth a try.
    if (targets.size() == 1) return description.builds[0];
    throw Error(NPUCORE_ERROR_NO_DEVICE,
                "this system reports no chip that npucore knows. Name one of " + listed(targets) +
                    " as the target.");
  }
  for (const Build& build : description.builds) {
    if (!build.is_cpu_fallback && build.target == chip->runs) return build;
  }
  throw Error(NPUCORE_ERROR_NO_DEVICE, "no build runs on " + chip->name + ", only on " +
                                           listed(targets) + ". Add it to the row's target.");
}

std::vector<Plan> make_plans(const Build& build, uint32_t stages) {
  std::vector<Plan> plans;
  for (const Variant& variant : build.variants) {
    plans.push_back(make_plan(variant, build, stages));
    if (plans.back().state.size() != plans[0].state.size()) {
      throw damaged("the variants do not have one state");
    }
  }
  for (size_t index = 0; index < plans[0].state.size(); ++index) require_one_state(plans, index);
  return plans;
}

}  // namespace npucore
