#include "choosing.h"

namespace {

Model open_model(const std::string& folder, const npucore_options& options) {
  npucore_model* model = nullptr;
  check(npucore_open(folder.c_str(), &options, &model));
  return {model, npucore_close};
}

bool takes_given_inputs(const npucore_model* model, const Arguments& arguments) {
  const npucore_description& description = *npucore_describe(model);
  size_t known = description.input_count;
  for (size_t index = 0; index < description.input_count; ++index) {
    if (arguments.input_files.count(npucore_input(model, index)->name) == 0) return false;
  }
  for (size_t index = 0; index < description.state_count; ++index) {
    known += arguments.input_files.count(npucore_state(model, index)->name);
  }
  return known == arguments.input_files.size();
}

std::string input_names(const npucore_model* model) {
  std::string names;
  for (size_t index = 0; index < npucore_describe(model)->input_count; ++index) {
    names += std::string(index == 0 ? "\"" : ", \"") + npucore_input(model, index)->name + '"';
  }
  return names;
}

// Returns how many samples an input's file must hold. In a sequence one will do for all steps, as
// long as another input changes.
int samples_for(const npucore_model* model, const npucore_tensor& input,
                const Arguments& arguments) {
  const npucore_description& description = *npucore_describe(model);
  const auto has = [&](const npucore_tensor& tensor, int samples) {
    return has_samples(arguments.input_files.at(tensor.name), tensor, samples);
  };
  if (description.state_count == 0 || !has(input, 1)) return arguments.samples;
  for (size_t index = 0; index < description.input_count; ++index) {
    if (has(*npucore_input(model, index), arguments.samples)) return 1;
  }
  return arguments.samples;
}

bool fits_files(const npucore_model* model, const Arguments& arguments) {
  for (size_t index = 0; index < npucore_describe(model)->input_count; ++index) {
    const npucore_tensor& input = *npucore_input(model, index);
    const int samples = samples_for(model, input, arguments);
    if (!has_samples(arguments.input_files.at(input.name), input, samples)) return false;
  }
  return true;
}

}  // namespace

void check(npucore_status status) {
  if (status == NPUCORE_ERROR_ARGUMENT) throw UsageError(npucore_last_error());
  if (status != NPUCORE_OK) throw std::runtime_error(npucore_last_error());
}

Model open_for_inputs(const Arguments& arguments) {
  npucore_options options = arguments.options();
  Model model = open_model(arguments.model, options);
  const bool needs_inputs = !arguments.input_files.empty() || !arguments.output_folder.empty();
  if (!needs_inputs || takes_given_inputs(model.get(), arguments)) return model;
  std::string choices = input_names(model.get());
  if (options.stages == 0 && (npucore_describe(model.get())->stages & NPUCORE_PREPROCESS) != 0) {
    options.stages = NPUCORE_NETWORK | NPUCORE_POSTPROCESS;
    model.reset();
    model = open_model(arguments.model, options);
    if (takes_given_inputs(model.get(), arguments)) return model;
    choices += ", or else for " + input_names(model.get());
  }
  throw UsageError("give one --input NAME=FILE for each of " + choices + ".");
}

npucore_model* choose_variant(npucore_model* model, const Arguments& arguments) {
  const size_t count = npucore_describe(model)->variant_count;
  const bool is_named = !arguments.variant.empty();
  if (!is_named && (count == 0 || arguments.input_files.empty())) return model;
  if (count == 0) throw UsageError("the model has no variants. Leave out --variant.");
  std::vector<npucore_model*> found;
  for (size_t index = 0; index < count; ++index) {
    npucore_model* variant = npucore_variant(model, index);
    const char* name = npucore_describe(variant)->variant;
    if (is_named ? arguments.variant == name : fits_files(variant, arguments)) {
      found.push_back(variant);
    }
  }
  if (found.size() == 1) return found[0];
  std::string problem =
      found.empty() ? "no variant fits the files' sizes" : "several variants fit the files' sizes";
  if (is_named) problem = "there is no variant \"" + arguments.variant + '"';
  throw UsageError(problem + ". Give one of " + variant_names(model) + " as --variant.");
}

std::string variant_names(npucore_model* model) {
  std::string names;
  for (size_t index = 0; index < npucore_describe(model)->variant_count; ++index) {
    if (index != 0) names += ", ";
    names += npucore_describe(npucore_variant(model, index))->variant;
  }
  return names;
}

std::array<int64_t, 2> frame_shape(const npucore_tensor& input, const npucore_frame& frame) {
  const bool is_yuv = std::string(input.layout).rfind("nv", 0) == 0;
  const size_t channels = input.rank == 4 && input.shape[3] == 3 ? 3 : 1;
  const size_t stride = frame.row_stride != 0 ? frame.row_stride : frame.width * channels;
  return {static_cast<int64_t>(is_yuv ? frame.height * 3 / 2 : frame.height),
          static_cast<int64_t>(stride)};
}

std::vector<InputFile> open_inputs(const npucore_model* model, const Arguments& arguments) {
  std::vector<InputFile> files;
  if (arguments.input_files.empty()) return files;
  for (size_t index = 0; index < npucore_describe(model)->input_count; ++index) {
    npucore_tensor input = *npucore_input(model, index);
    const auto shape = frame_shape(input, arguments.frame);
    if (index == 0 && arguments.frame.height != 0) {
      input.shape = shape.data();
      input.rank = shape.size();
      input.bytes = static_cast<size_t>(shape[0] * shape[1]);
    }
    const std::string& file = arguments.input_files.at(input.name);
    files.emplace_back(file, input, samples_for(model, input, arguments));
  }
  return files;
}
