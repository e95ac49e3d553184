// This file is the C interface. No exception gets past it.
#include <array>
#include <cstdio>
#include <new>

#include "error.h"
#include "model.h"
#include "npucore.h"

// A handle is one variant of an opened model, or else the model itself, which acts as its largest.
struct npucore_model {
  struct Opened;
  Opened* opened;
  const npucore::Instance* instance;
};

struct npucore_model::Opened {
  Opened(const char* folder, const npucore::Options& options)
      : model(std::filesystem::u8path(folder), options),
        whole{this, model.instances().back().get()} {
    if (whole.instance->description().variant_count == 0) return;
    for (const auto& instance : model.instances()) variants.push_back({this, instance.get()});
  }

  npucore::Model model;
  npucore_model whole;
  std::vector<npucore_model> variants;
};

namespace {

using npucore::Error;
using npucore::item_at;

// It has a fixed size, so that running out of memory can be reported too.
thread_local std::array<char, 2048> last_error;

npucore_status fail(npucore_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

template <typename Work>
npucore_status guarded(Work work) noexcept {
  try {
    work();
    return NPUCORE_OK;
  } catch (const Error& error) {
    return fail(error.status(), error.what());
  } catch (const std::exception& error) {
    return fail(NPUCORE_ERROR_SYSTEM, error.what());
  } catch (...) {
    return fail(NPUCORE_ERROR_SYSTEM, "a library failed without saying why.");
  }
}

const npucore_model& handle(const npucore_model* model) {
  if (model == nullptr) throw Error(NPUCORE_ERROR_ARGUMENT, "the model is null. Open one first.");
  return *model;
}

const npucore::Instance& instance_of(const npucore_model* model) {
  return *handle(model).instance;
}

npucore::State& state_of(const npucore_model* model) {
  return handle(model).opened->model.state();
}

}  // namespace

npucore_status npucore_open(const char* folder, const npucore_options* options,
                            npucore_model** model) {
  if (model != nullptr) *model = nullptr;
  if (folder == nullptr || model == nullptr) {
    return fail(NPUCORE_ERROR_ARGUMENT, "the folder and the place for the model must not be null.");
  }
  return guarded([&] {
    *model = &(new npucore_model::Opened(folder, npucore::read_options(options)))->whole;
  });
}

void npucore_close(npucore_model* model) {
  if (model != nullptr && model == &model->opened->whole) delete model->opened;
}

const npucore_description* npucore_describe(const npucore_model* model) {
  const npucore_description* description = nullptr;
  guarded([&] { description = &instance_of(model).description(); });
  return description;
}

const npucore_tensor* npucore_input(const npucore_model* model, size_t index) {
  const npucore_tensor* tensor = nullptr;
  guarded([&] { tensor = &item_at(instance_of(model).inputs(), index, "input"); });
  return tensor;
}

const npucore_tensor* npucore_output(const npucore_model* model, size_t index) {
  const npucore_tensor* tensor = nullptr;
  guarded([&] { tensor = &item_at(instance_of(model).outputs(), index, "output"); });
  return tensor;
}

const npucore_tensor* npucore_result(const npucore_model* model, size_t slot, size_t index) {
  const npucore_tensor* tensor = nullptr;
  guarded([&] { tensor = &instance_of(model).slot(slot).result(index); });
  return tensor;
}

npucore_status npucore_bind_input(npucore_model* model, size_t slot, size_t index, const void* data,
                                  size_t bytes) {
  return guarded([&] { instance_of(model).slot(slot).bind_input(index, data, bytes); });
}

npucore_status npucore_bind_output(npucore_model* model, size_t slot, size_t index, void* data,
                                   size_t bytes) {
  return guarded([&] { instance_of(model).slot(slot).bind_output(index, data, bytes); });
}

npucore_status npucore_bind_frame(npucore_model* model, size_t slot, const npucore_frame* frame) {
  if (frame == nullptr) return fail(NPUCORE_ERROR_ARGUMENT, "the frame is null.");
  return guarded([&] { instance_of(model).slot(slot).bind_frame(*frame); });
}

npucore_status npucore_run(npucore_model* model, size_t slot) {
  return guarded([&] { instance_of(model).slot(slot).run(); });
}

npucore_status npucore_start(npucore_model* model, size_t slot) {
  return guarded([&] { instance_of(model).slot(slot).start(); });
}

npucore_status npucore_wait(npucore_model* model, size_t slot) {
  return guarded([&] { instance_of(model).slot(slot).wait(); });
}

const npucore_tensor* npucore_state(const npucore_model* model, size_t index) {
  const npucore_tensor* tensor = nullptr;
  guarded([&] { tensor = &item_at(state_of(model).tensors(), index, "state"); });
  return tensor;
}

npucore_status npucore_reset(npucore_model* model) {
  return guarded([&] { state_of(model).reset(); });
}

npucore_status npucore_read_state(npucore_model* model, size_t index, void* data, size_t bytes) {
  return guarded([&] { state_of(model).read(index, data, bytes); });
}

npucore_status npucore_write_state(npucore_model* model, size_t index, const void* data,
                                   size_t bytes) {
  return guarded([&] { state_of(model).write(index, data, bytes); });
}

npucore_status npucore_set_new_rows(npucore_model* model, size_t slot, size_t count) {
  return guarded([&] { instance_of(model).slot(slot).set_new_rows(count); });
}

npucore_model* npucore_variant(npucore_model* model, size_t index) {
  npucore_model* variant = nullptr;
  guarded([&] { variant = &item_at(handle(model).opened->variants, index, "variant"); });
  return variant;
}

npucore_model* npucore_variant_for(npucore_model* model, const npucore_shape* shapes,
                                   size_t count) {
  npucore_model* variant = nullptr;
  guarded([&] {
    npucore_model::Opened& opened = *handle(model).opened;
    const size_t index = opened.model.smallest_for(shapes, count);
    variant = opened.variants.empty() ? model : &opened.variants[index];
  });
  return variant;
}

const char* npucore_last_error() {
  return last_error.data();
}
