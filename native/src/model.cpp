#include "model.h"

#include "error.h"
#include "files.h"

namespace npucore {
namespace {

namespace fs = std::filesystem;

// The CPU may stand in for an accelerator, but never hides a damaged file or the caller's mistake.
bool is_for_lack_of_accelerator(npucore_status status) {
  return status == NPUCORE_ERROR_NO_DEVICE || status == NPUCORE_ERROR_LIBRARY ||
         status == NPUCORE_ERROR_LOAD || status == NPUCORE_ERROR_UNSUPPORTED;
}

}  // namespace

Model::Model(const fs::path& folder, const Options& options)
    : description_(read_description(folder)) {
  try {
    load(folder, choose_build(description_, options.target, find_chip()), options);
  } catch (const Error& error) {
    if (!options.allow_cpu_fallback || !is_for_lack_of_accelerator(error.status())) throw;
    load_fallback(folder, options, error.what(), error.status());
  }
  while (slots_.size() < NPUCORE_SLOTS) {
    slots_.push_back(std::make_unique<Slot>(*environment_, plan_, sessions_));
  }
  for (const Plan::Endpoint& input : plan_.inputs) inputs_.push_back(view_of(*input.described));
  for (const Plan::Endpoint& output : plan_.outputs) outputs_.push_back(view_of(*output.described));
  write_description();
}

Slot& Model::slot(size_t index) const {
  if (index >= slots_.size()) throw Error(NPUCORE_ERROR_ARGUMENT, "the slot must be 0 or 1.");
  return *slots_[index];
}

void Model::load(const fs::path& folder, const Build& build, const Options& options) {
  sessions_.clear();
  build_ = &build;
  plan_ = make_plan(build, options.stages);
  for (const Plan::Step& step : plan_.steps) {
    if (!step.part->provider) {
      throw Error(NPUCORE_ERROR_UNSUPPORTED,
                  step.part->vendor_runtime + " must run " + step.part->file +
                      ". This runtime can run only the stages around the network.");
    }
  }
  verify_files(folder, build);
  environment_ = &Environment::shared(options.onnxruntime);
  sessions_.reserve(plan_.steps.size());
  for (const Plan::Step& step : plan_.steps) {
    sessions_.emplace_back(*environment_, folder, *step.part, options);
  }
}

void Model::load_fallback(const fs::path& folder, const Options& options, const std::string& cause,
                          npucore_status status) {
  const Build& last = description_.builds.back();
  if (!last.is_cpu_fallback) {
    throw Error(status, cause + " The CPU can stand in only after an export with --cpu-fallback.");
  }
  fallback_cause_ = cause;
  load(folder, last, options);
}

void Model::write_description() {
  size_t leading = 0;  // The step that speaks for the model is its accelerator's, if it has one.
  bool has_network_on_cpu = false;
  for (size_t index = 0; index < plan_.steps.size(); ++index) {
    const Plan::Step& step = plan_.steps[index];
    if (!step.part->provider->is_cpu()) {
      leading = index;
    } else if (step.is_network) {
      has_network_on_cpu = true;
    }
  }
  const Part& part = *plan_.steps[leading].part;
  const std::string executed_on = sessions_[leading].executed_on();
  summary_ = "ONNX Runtime " + environment_->version() + " with " + part.provider->name;
  if (executed_on == "vendor_simulator") {
    summary_ += ", on the vendor's simulator of " + build_->target + ", not on the chip";
  } else {
    summary_ += ", on this machine's " + part.processor;
  }
  if (has_network_on_cpu && !part.provider->is_cpu()) {
    summary_ += ", with parts of the network on the CPU";
  }
  summary_ += ".";
  if (build_->is_cpu_fallback) summary_ += " This is the fallback: " + fallback_cause_;
  described_ = {description_.backend.c_str(),
                build_->target.c_str(),
                sessions_[leading].executed_on(),
                part.processor.c_str(),
                summary_.c_str(),
                build_->is_cpu_fallback ? 1 : 0,
                plan_.stages,
                inputs_.size(),
                outputs_.size()};
}

}  // namespace npucore
