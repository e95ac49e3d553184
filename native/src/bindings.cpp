#include "bindings.h"

#include <cstring>

#include "error.h"

namespace npucore {
namespace {

ONNXTensorElementDataType onnx_type(const Tensor& tensor) {
  return static_cast<ONNXTensorElementDataType>(tensor.type->onnx_number);
}

void require_fit(const Tensor& tensor, const void* data, size_t bytes) {
  std::string problem;
  if (data == nullptr && bytes != 0) {
    problem = "is null.";
  } else if (tensor.is_static() && bytes != tensor.bytes()) {
    problem = "has " + std::to_string(bytes) + " bytes, but needs " +
              std::to_string(tensor.bytes()) + " of " + tensor.type->name + ".";
  } else if (reinterpret_cast<uintptr_t>(data) % tensor.type->bytes != 0) {
    problem = std::string("is not aligned for ") + tensor.type->name + ".";
  }
  if (!problem.empty()) {
    throw Error(NPUCORE_ERROR_BUFFER, "the buffer of " + in_quotes(tensor.name) + " " + problem);
  }
}

}  // namespace

Bindings::Bindings(const Environment& environment, const Plan& plan,
                   const std::vector<Session>& sessions, State& state)
    : environment_(environment),
      plan_(plan),
      sessions_(sessions),
      state_(state),
      inputs_(plan.inputs.size()),
      outputs_(plan.outputs.size()),
      borrowed_(plan.tensors.size()),
      step_outputs_(plan.tensors.size()) {
  values_.reserve(plan.tensors.size());
  while (values_.size() < plan.tensors.size()) {
    values_.emplace_back(nullptr, environment.api().ReleaseValue);
  }
  for (const Plan::Step& step : plan.steps) {
    step_inputs_.resize(std::max(step_inputs_.size(), step.inputs.size()));
  }
  std::set<size_t> in_a_buffer;
  for (const Plan::Endpoint& input : plan.inputs) in_a_buffer.insert(input.tensor);
  for (const auto& [input, output] : plan.state) in_a_buffer.insert({input.tensor, output.tensor});
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const auto [described, tensor] = plan.outputs[index];
    Output& output = outputs_[index];
    const bool is_static = described->is_static() && plan.tensors[tensor]->is_static();
    output.is_copied = !is_static || !in_a_buffer.insert(tensor).second;
    output.shape = described->shape;
    output.result = described->view();
    output.result.shape = output.shape.data();
  }
  if (plan.scaling != nullptr) {
    values_[0] = environment.wrap(plan.scaling->placement, placement_.data());
    forget_frame();
  }
}

// Results then refer to the input as it is described.
void Bindings::forget_frame() {
  const Scaling& scaling = *plan_.scaling;
  const int64_t height = scaling.output.shape[1];
  const int64_t width = scaling.output.shape[2];
  Placement placement{{height, height, 0}, {width, width, 0}};
  if (const auto& size = scaling.frame_size) placement = place(scaling, (*size)[0], (*size)[1]);
  placement_ = placement.as_tensor();
  scaler_.reset();
}

void Bindings::bind_frame(const npucore_frame& frame) {
  if (!plan_.takes_frames) {
    throw Error(NPUCORE_ERROR_UNSUPPORTED,
                "this model takes no frames, or was opened without its first stage. Bind its "
                "input, which its README describes.");
  }
  // Until the first frame has been accepted, the earlier input stays bound.
  auto fresh = scaler_ ? nullptr : std::make_unique<Scaler>(*plan_.scaling);
  Scaler& scaler = scaler_ ? *scaler_ : *fresh;
  inputs_[0] = {const_cast<void*>(frame.pixels), scaler.bind(frame), true};
  if (fresh) {
    values_[plan_.inputs[0].tensor] = environment_.wrap(plan_.scaling->output, scaler.image());
    scaler_ = std::move(fresh);
  }
  placement_ = scaler.placement().as_tensor();
  is_prepared_ = false;
}

void Bindings::bind_input(size_t index, const void* data, size_t bytes) {
  const Plan::Endpoint& input = item_at(plan_.inputs, index, "input");
  require_fit(*input.described, data, bytes);
  if (plan_.takes_frames && plan_.scaling->frame_size) {
    const auto [height, width] = *plan_.scaling->frame_size;
    bind_frame({data, static_cast<size_t>(height), static_cast<size_t>(width), 0, nullptr, 0});
    return;
  }
  const Buffer buffer{const_cast<void*>(data), bytes, true};  // ONNX Runtime only reads an input.
  values_[input.tensor] = environment_.wrap(*input.described, buffer.data);
  inputs_[index] = buffer;
  if (scaler_) forget_frame();
  is_prepared_ = false;
}

void Bindings::bind_output(size_t index, void* data, size_t bytes) {
  const Plan::Endpoint& output = item_at(plan_.outputs, index, "output");
  require_fit(*output.described, data, bytes);
  if (!outputs_[index].is_copied)
    values_[output.tensor] = environment_.wrap(*output.described, data);
  outputs_[index].buffer = {data, bytes, true};
  is_prepared_ = false;
}

void Bindings::set_new_rows(size_t count) {
  if (plan_.state.empty()) {
    throw Error(NPUCORE_ERROR_ARGUMENT, "the model has no state, so it adds no rows.");
  }
  for (size_t index = 0; index < plan_.state.size(); ++index) {
    const auto& [input, output] = plan_.state[index];
    const size_t added = state_.buffer(index).rows_added_by(*output.described);
    if (added == 0) {
      throw Error(NPUCORE_ERROR_ARGUMENT,
                  in_quotes(input.described->name) +
                      " is replaced whole in each step, so padding cannot be kept out of it. Step "
                      "with a variant that the data fills.");
    }
    if (count > added) {
      throw Error(NPUCORE_ERROR_ARGUMENT, "a step adds only " + std::to_string(added) +
                                              " rows to " + in_quotes(input.described->name) +
                                              ". Use a larger variant, or several steps.");
    }
  }
  new_rows_ = count;
}

void Bindings::prepare() {
  if (is_prepared_) return;
  require_bound_and_apart();
  const OrtApi& api = environment_.api();
  OrtAllocator* allocator = nullptr;
  environment_.check(api.GetAllocatorWithDefaultOptions(&allocator), NPUCORE_ERROR_SYSTEM,
                     "memory");
  std::set<size_t> in_the_state;
  for (size_t index = 0; index < plan_.state.size(); ++index) {
    const auto& [input, output] = plan_.state[index];
    in_the_state.insert(input.tensor);
    if (state_.buffer(index).has_spare_for(*output.described)) in_the_state.insert(output.tensor);
  }
  for (size_t index = 0; index < values_.size(); ++index) {
    const Tensor& tensor = *plan_.tensors[index];
    if (values_[index] != nullptr || !tensor.is_static() || in_the_state.count(index) != 0)
      continue;
    OrtValue* value = nullptr;
    environment_.check(api.CreateTensorAsOrtValue(allocator, tensor.shape.data(),
                                                  tensor.shape.size(), onnx_type(tensor), &value),
                       NPUCORE_ERROR_SYSTEM, tensor.name.c_str());
    values_[index].reset(value);
  }
  is_prepared_ = true;
}

// A part that writes where another one reads would give a wrong result, and no error.
void Bindings::require_bound_and_apart() const {
  const size_t count = inputs_.size() + outputs_.size();
  const auto buffer_at = [&](size_t at) -> const Buffer& {
    return at < inputs_.size() ? inputs_[at] : outputs_[at - inputs_.size()].buffer;
  };
  const auto name_at = [&](size_t at) {
    const auto& found = at < inputs_.size() ? plan_.inputs[at] : plan_.outputs[at - inputs_.size()];
    return in_quotes(found.described->name);
  };
  for (size_t at = 0; at < count; ++at) {
    const Buffer& buffer = buffer_at(at);
    if (!buffer.is_bound) {
      throw Error(NPUCORE_ERROR_BUFFER, name_at(at) + " has no buffer in this slot. Bind one.");
    }
    const bool is_output = at >= inputs_.size();
    for (size_t earlier = 0; is_output && earlier < at; ++earlier) {
      const auto start = reinterpret_cast<uintptr_t>(buffer.data);
      const auto other = reinterpret_cast<uintptr_t>(buffer_at(earlier).data);
      if (std::max(start, other) <
          std::min(start + buffer.bytes, other + buffer_at(earlier).bytes)) {
        throw Error(NPUCORE_ERROR_BUFFER, "the buffers of " + name_at(earlier) + " and " +
                                              name_at(at) + " overlap. Give each its own.");
      }
    }
  }
}

void Bindings::run() {
  if (scaler_) scaler_->run();
  borrow_state();
  for (size_t index = 0; index < plan_.steps.size(); ++index) {
    const Plan::Step& step = plan_.steps[index];
    for (size_t at = 0; at < step.inputs.size(); ++at) {
      step_inputs_[at] = value_of(step.inputs[at]);
    }
    for (size_t at = 0; at < step.outputs.size(); ++at) {
      const size_t tensor = step.outputs[at];
      if (!plan_.tensors[tensor]->is_static()) values_[tensor].reset();
      step_outputs_[at] = value_of(tensor);
    }
    sessions_[index].run(step_inputs_.data(), step_outputs_.data());
    for (size_t at = 0; at < step.outputs.size(); ++at) {
      const size_t tensor = step.outputs[at];
      if (value_of(tensor) == nullptr) values_[tensor].reset(step_outputs_[at]);
    }
  }
  for (size_t index = 0; index < outputs_.size(); ++index) {
    if (outputs_[index].is_copied) copy_result(index);
  }
  // This comes after the copies, so that the caller learns the size of every result from one run.
  for (const Output& output : outputs_) {
    if (output.result.bytes > output.buffer.bytes) {
      throw Error(NPUCORE_ERROR_BUFFER, "the buffer of " + in_quotes(output.result.name) + " has " +
                                            std::to_string(output.buffer.bytes) +
                                            " bytes, but this result needs " +
                                            std::to_string(output.result.bytes) + ".");
    }
  }
  advance_state();
}

OrtValue* Bindings::value_of(size_t tensor) const {
  return borrowed_[tensor] != nullptr ? borrowed_[tensor] : values_[tensor].get();
}

void* Bindings::data_of(size_t tensor) const {
  void* data = nullptr;
  environment_.check(environment_.api().GetTensorMutableData(value_of(tensor), &data),
                     NPUCORE_ERROR_RUN, plan_.tensors[tensor]->name.c_str());
  return data;
}

// An output that feeds several states is written into the last one, and copied to the others.
void Bindings::borrow_state() {
  for (size_t index = 0; index < plan_.state.size(); ++index) {
    const Plan::Feedback& feedback = plan_.state[index];
    const StateBuffer& buffer = state_.buffer(index);
    borrowed_[feedback.input.tensor] = buffer.current();
    if (buffer.has_spare_for(*feedback.output.described))
      borrowed_[feedback.output.tensor] = buffer.spare();
  }
}

void Bindings::advance_state() {
  for (size_t index = 0; index < plan_.state.size(); ++index) {
    const auto [described, tensor] = plan_.state[index].output;
    const auto* output = static_cast<const unsigned char*>(data_of(tensor));
    state_.buffer(index).advance(*described, output, new_rows_);
  }
  new_rows_ = SIZE_MAX;
}

void Bindings::copy_result(size_t index) {
  Output& output = outputs_[index];
  const auto [described, tensor] = plan_.outputs[index];
  if (!described->is_static() || !plan_.tensors[tensor]->is_static()) read_shape(tensor, output);
  if (output.result.bytes == 0 || output.result.bytes > output.buffer.bytes) return;
  std::memcpy(output.buffer.data, data_of(tensor), output.result.bytes);
}

void Bindings::read_shape(size_t tensor, Output& output) const {
  const OrtApi& api = environment_.api();
  const auto check = [&](OrtStatus* result) {
    environment_.check(result, NPUCORE_ERROR_RUN, output.result.name);
  };
  const OrtValue* value = value_of(tensor);
  OrtTensorTypeAndShapeInfo* info = nullptr;
  check(api.GetTensorTypeAndShape(value, &info));
  const Owned<OrtTensorTypeAndShapeInfo> owner(info, api.ReleaseTensorTypeAndShapeInfo);
  size_t rank = 0;
  check(api.GetDimensionsCount(info, &rank));
  if (rank != output.shape.size()) {
    throw Error(NPUCORE_ERROR_RUN, in_quotes(output.result.name) + " changed its number of axes.");
  }
  check(api.GetDimensions(info, output.shape.data(), rank));
  check(api.GetTensorSizeInBytes(value, &output.result.bytes));
}

const npucore_tensor& Bindings::result(size_t index) const {
  return item_at(outputs_, index, "output").result;
}

}  // namespace npucore
