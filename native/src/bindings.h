// This file holds the buffers of one slot, and takes them through the sessions.
#pragma once

#include "environment.h"
#include "plan.h"
#include "session.h"

namespace npucore {

// Returns the tensor as the C interface shows it. The result points into `tensor`.
npucore_tensor view_of(const Tensor& tensor);

// All memory is set aside before the first run, so that later ones allocate nothing themselves.
// Only one thread may use the bindings at a time.
class Bindings {
 public:
  Bindings(const Environment& environment, const Plan& plan, const std::vector<Session>& sessions);

  void bind_input(size_t index, const void* data, size_t bytes);
  void bind_output(size_t index, void* data, size_t bytes);

  // Throws an Error unless the buffers are ready for `run`.
  void prepare();
  void run();

  const npucore_tensor& result(size_t index) const;

 private:
  struct Buffer {
    void* data = nullptr;
    size_t bytes = 0;
    bool is_bound = false;
  };
  struct Output {
    Buffer buffer;
    // A part cannot write straight into the buffer if the shape is not known beforehand, or if
    // the tensor is in another of the caller's buffers.
    bool is_copied = false;
    std::vector<int64_t> shape;
    npucore_tensor result{};
  };

  void wrap(size_t tensor, const Buffer& buffer);
  void require_bound_and_apart() const;
  void copy_result(size_t index);

  const Environment& environment_;
  const Plan& plan_;
  const std::vector<Session>& sessions_;
  std::vector<Buffer> inputs_;
  std::vector<Output> outputs_;
  std::vector<Owned<OrtValue>> values_;
  std::vector<const OrtValue*> step_inputs_;
  std::vector<OrtValue*> step_outputs_;
  bool is_prepared_ = false;
};

}  // namespace npucore
