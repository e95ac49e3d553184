// This file holds the buffers of one slot, and takes them through the sessions.
#pragma once

#include "environment.h"
#include "plan.h"
#include "scaler.h"
#include "session.h"
#include "state.h"

namespace npucore {

// All memory is set aside before the first run, so that later ones allocate nothing themselves.
// Only one thread may use the bindings at a time.
class Bindings {
 public:
  Bindings(const Environment& environment, const Plan& plan, const std::vector<Session>& sessions,
           State& state);

  void bind_input(size_t index, const void* data, size_t bytes);
  void bind_frame(const npucore_frame& frame);
  void bind_output(size_t index, void* data, size_t bytes);
  void set_new_rows(size_t count);

  // Throws an Error unless the buffers are ready for `run`.
  void prepare();
  // The caller must hold the state's turn. After an error, the state is as it was.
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
    // the tensor is in the state or in another of the caller's buffers.
    bool is_copied = false;
    std::vector<int64_t> shape;
    npucore_tensor result{};
  };

  void forget_frame();
  OrtValue* value_of(size_t tensor) const;
  void* data_of(size_t tensor) const;
  void borrow_state();
  void advance_state();
  void require_bound_and_apart() const;
  void copy_result(size_t index);
  void read_shape(size_t tensor, Output& output) const;

  const Environment& environment_;
  const Plan& plan_;
  const std::vector<Session>& sessions_;
  State& state_;
  std::vector<Buffer> inputs_;
  std::vector<Output> outputs_;
  std::vector<Owned<OrtValue>> values_;
  std::vector<OrtValue*> borrowed_;  // The state's values, for the tensors that live there.
  std::vector<const OrtValue*> step_inputs_;
  std::vector<OrtValue*> step_outputs_;
  std::unique_ptr<Scaler> scaler_;  // It is there while a frame is bound.
  std::array<double, 9> placement_{};
  size_t new_rows_ = SIZE_MAX;
  bool is_prepared_ = false;
};

}  // namespace npucore
