#include "bindings.h"

#include <cstring>

#include "error.h"

namespace npucore {
namespace {

ONNXTensorElementDataType onnx_type(const Tensor& tensor) {
  return static_cast<ONNXTensorElementDataType>(tensor.type->onnx_number);
}

const Plan::Endpoint& endpoint(const std::vector<Plan::Endpoint>& endpoints, size_t index,
                               const char* kind) {
  if (index >= endpoints.size()) {
    throw Error(NPUCORE_ERROR_ARGUMENT, std::string("there is no ") + kind + " " +
                                            std::to_string(index) + ": the model has " +
                                            std::to_string(endpoints.size()) + ".");
  }
  return endpoints[index];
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

npucore_tensor view_of(const Tensor& tensor) {
  return {tensor.name.c_str(), tensor.type->name, tensor.layout.c_str(), tensor.shape.data(),
          tensor.shape.size(), tensor.bytes(),    tensor.scale,          tensor.zero_point};
}

Bindings::Bindings(const Environment& environment, const Plan& plan,
                   const std::vector<Session>& sessions)
    : environment_(environment),
      plan_(plan),
      sessions_(sessions),
      inputs_(plan.inputs.size()),
      outputs_(plan.outputs.size()),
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
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const auto [described, tensor] = plan.outputs[index];
    Output& output = outputs_[index];
    const bool is_static = described->is_static() && plan.tensors[tensor]->is_static();
    output.is_copied = !is_static || !in_a_buffer.insert(tensor).second;
    output.shape = described->shape;
    output.result = view_of(*described);
    output.result.shape = output.shape.data();
  }
}

void Bindings::bind_input(size_t index, const void* data, size_t bytes) {
  const Plan::Endpoint& input = endpoint(plan_.inputs, index, "input");
  require_fit(*input.described, data, bytes);
  const Buffer buffer{const_cast<void*>(data), bytes, true};  // ONNX Runtime only reads an input.
  wrap(input.tensor, buffer);
  inputs_[index] = buffer;
  is_prepared_ = false;
}

void Bindings::bind_output(size_t index, void* data, size_t bytes) {
  const Plan::Endpoint& output = endpoint(plan_.outputs, index, "output");
  require_fit(*output.described, data, bytes);
  const Buffer buffer{data, bytes, true};
  if (!outputs_[index].is_copied) wrap(output.tensor, buffer);
  outputs_[index].buffer = buffer;
  is_prepared_ = false;
}

void Bindings::wrap(size_t tensor, const Buffer& buffer) {
  const Tensor& described = *plan_.tensors[tensor];
  OrtValue* value = nullptr;
  environment_.check(
      environment_.api().CreateTensorWithDataAsOrtValue(
          environment_.cpu_memory(), buffer.data, buffer.bytes, described.shape.data(),
          described.shape.size(), onnx_type(described), &value),
      NPUCORE_ERROR_BUFFER, described.name.c_str());
  values_[tensor].reset(value);
}

void Bindings::prepare() {
  if (is_prepared_) return;
  require_bound_and_apart();
  const OrtApi& api = environment_.api();
  OrtAllocator* allocator = nullptr;
  environment_.check(api.GetAllocatorWithDefaultOptions(&allocator), NPUCORE_ERROR_SYSTEM,
                     "memory");
  for (size_t index = 0; index < values_.size(); ++index) {
    const Tensor& tensor = *plan_.tensors[index];
    if (values_[index] != nullptr || !tensor.is_static()) continue;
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
  for (size_t index = 0; index < plan_.steps.size(); ++index) {
    const Plan::Step& step = plan_.steps[index];
    for (size_t at = 0; at < step.inputs.size(); ++at) {
      step_inputs_[at] = values_[step.inputs[at]].get();
    }
    for (size_t at = 0; at < step.outputs.size(); ++at) {
      const size_t tensor = step.outputs[at];
      if (!plan_.tensors[tensor]->is_static()) values_[tensor].reset();
      step_outputs_[at] = values_[tensor].get();
    }
    sessions_[index].run(step_inputs_.data(), step_outputs_.data());
    for (size_t at = 0; at < step.outputs.size(); ++at) {
      Owned<OrtValue>& value = values_[step.outputs[at]];
      if (value == nullptr) value.reset(step_outputs_[at]);
    }
  }
  for (size_t index = 0; index < outputs_.size(); ++index) {
    if (outputs_[index].is_copied) copy_result(index);
  }
  // This comes last, so that the caller learns the size of every result from one run.
  for (const Output& output : outputs_) {
    if (output.result.bytes > output.buffer.bytes) {
      throw Error(NPUCORE_ERROR_BUFFER, "the buffer of " + in_quotes(output.result.name) + " has " +
                                            std::to_string(output.buffer.bytes) +
                                            " bytes, but this result needs " +
                                            std::to_string(output.result.bytes) + ".");
    }
  }
}

void Bindings::copy_result(size_t index) {
  const OrtApi& api = environment_.api();
  Output& output = outputs_[index];
  const auto check = [&](OrtStatus* result) {
    environment_.check(result, NPUCORE_ERROR_RUN, output.result.name);
  };
  OrtValue* value = values_[plan_.outputs[index].tensor].get();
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
  if (output.result.bytes == 0 || output.result.bytes > output.buffer.bytes) return;
  void* data = nullptr;
  check(api.GetTensorMutableData(value, &data));
  std::memcpy(output.buffer.data, data, output.result.bytes);
}

const npucore_tensor& Bindings::result(size_t index) const {
  endpoint(plan_.outputs, index, "output");
  return outputs_[index].result;
}

}  // namespace npucore
