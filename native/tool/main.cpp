// This program runs and times an exported model. It uses only npucore.h, as an application would.
#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iostream>
#include <memory>

#include "arguments.h"
#include "npucore.h"
#include "raw_files.h"

namespace {

using Model = std::unique_ptr<npucore_model, decltype(&npucore_close)>;
using Buffer = std::vector<char>;
using Clock = std::chrono::steady_clock;

void check(npucore_status status) {
  if (status == NPUCORE_ERROR_ARGUMENT) throw UsageError(npucore_last_error());
  if (status != NPUCORE_OK) throw std::runtime_error(npucore_last_error());
}

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

Model open_model(const std::string& folder, const npucore_options& options) {
  npucore_model* model = nullptr;
  check(npucore_open(folder.c_str(), &options, &model));
  return {model, npucore_close};
}

bool takes_given_inputs(const npucore_model* model, const Arguments& arguments) {
  const size_t count = npucore_describe(model)->input_count;
  for (size_t index = 0; index < count; ++index) {
    if (arguments.input_files.count(npucore_input(model, index)->name) == 0) return false;
  }
  return count == arguments.input_files.size();
}

std::string input_names(const npucore_model* model) {
  std::string names;
  for (size_t index = 0; index < npucore_describe(model)->input_count; ++index) {
    names += std::string(index == 0 ? "\"" : ", \"") + npucore_input(model, index)->name + '"';
  }
  return names;
}

// Returns the model from the first stage that takes the inputs that the user named.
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

void print_tensor(const char* kind, size_t index, const npucore_tensor& tensor) {
  std::cout << kind << ' ' << index << ": " << tensor.name << "  " << type_and_shape(tensor);
  if (tensor.layout[0] != '\0') std::cout << ' ' << tensor.layout;
  if (tensor.scale != 0) {
    std::cout << ", scale " << tensor.scale << ", zero point " << tensor.zero_point;
  }
  std::cout << '\n';
}

// A runner owns a buffer for each input and output, which it binds once to slot 0.
class Runner {
 public:
  explicit Runner(npucore_model* model)
      : model_(model),
        inputs_(npucore_describe(model)->input_count),
        outputs_(npucore_describe(model)->output_count) {
    for (size_t index = 0; index < inputs_.size(); ++index) {
      Buffer& buffer = inputs_[index];
      buffer.resize(npucore_input(model, index)->bytes);
      check(npucore_bind_input(model, 0, index, buffer.data(), buffer.size()));
    }
    bind_outputs();
  }

  void read(std::vector<std::ifstream>& files) {
    for (size_t index = 0; index < files.size(); ++index) {
      Buffer& buffer = inputs_[index];
      if (!files[index].read(buffer.data(), static_cast<std::streamsize>(buffer.size()))) {
        throw UsageError("an input file was cut short while it was read.");
      }
    }
  }

  void run() {
    npucore_status status = npucore_run(model_, 0);
    // An output whose size depends on the data may outgrow its buffer.
    for (int attempt = 0; status == NPUCORE_ERROR_BUFFER && attempt < 8; ++attempt) {
      bind_outputs();
      status = npucore_run(model_, 0);
    }
    check(status);
  }

  void write(std::vector<std::ofstream>& files) const {
    for (size_t index = 0; index < files.size(); ++index) {
      const auto bytes = static_cast<std::streamsize>(npucore_result(model_, 0, index)->bytes);
      if (!files[index].write(outputs_[index].data(), bytes).flush()) {
        throw std::runtime_error("an output could not be written. Is the disk full?");
      }
    }
  }

 private:
  void bind_outputs() {
    for (size_t index = 0; index < outputs_.size(); ++index) {
      Buffer& buffer = outputs_[index];
      buffer.resize(std::max(buffer.size(), npucore_result(model_, 0, index)->bytes));
      check(npucore_bind_output(model_, 0, index, buffer.data(), buffer.size()));
    }
  }

  npucore_model* model_;
  std::vector<Buffer> inputs_;
  std::vector<Buffer> outputs_;
};

void print_latency(Runner& runner, const Arguments& arguments) {
  for (int run = 0; run < arguments.warmup; ++run) runner.run();
  std::vector<double> times(static_cast<size_t>(arguments.runs));
  for (double& time : times) {
    const auto start = Clock::now();
    runner.run();
    time = milliseconds_since(start);
  }
  std::sort(times.begin(), times.end());
  const auto percentile = [&](size_t percent) { return times[times.size() * percent / 100]; };
  std::cout << "Measured over " << times.size() << " runs: p50 " << percentile(50) << " ms, p90 "
            << percentile(90) << " ms, p99 " << percentile(99) << " ms\n";
}

void run_samples(npucore_model* model, const Arguments& arguments, bool is_timed) {
  const npucore_description& description = *npucore_describe(model);
  std::vector<std::ifstream> inputs;
  for (size_t index = 0; index < arguments.input_files.size(); ++index) {
    const npucore_tensor& tensor = *npucore_input(model, index);
    inputs.push_back(open_input(arguments.input_files.at(tensor.name), tensor, arguments.samples));
  }
  Runner runner(model);
  std::vector<std::ofstream> outputs;
  for (int sample = 0; sample < arguments.samples; ++sample) {
    runner.read(inputs);
    if (sample == 0 && is_timed) print_latency(runner, arguments);
    if (arguments.output_folder.empty()) return;
    runner.run();
    if (sample == 0) outputs = create_outputs(arguments.output_folder, description.output_count);
    runner.write(outputs);
  }
}

void run(const Arguments& arguments) {
  const Model model = open_for_inputs(arguments);
  const npucore_description& description = *npucore_describe(model.get());
  std::cout << "Executed on " << description.executed_on << ": " << description.summary << '\n';
  const bool is_simulated = std::string(description.executed_on) == "vendor_simulator";
  if (arguments.runs != 0 && is_simulated) {
    std::cout << "Nothing is timed, since a simulator's speed says nothing about the chip's.\n";
  }
  run_samples(model.get(), arguments, arguments.runs != 0 && !is_simulated);
  for (size_t index = 0; index < description.input_count; ++index) {
    print_tensor("input", index, *npucore_input(model.get(), index));
  }
  for (size_t index = 0; index < description.output_count; ++index) {
    print_tensor("output", index, *npucore_result(model.get(), 0, index));
  }
}

int exit_code_of(const std::vector<std::string>& words) {
  try {
    const Arguments arguments = parse_arguments(words);
    if (arguments.wants_help) {
      std::cout << kUsage;
    } else {
      run(arguments);
    }
    return 0;
  } catch (const UsageError& error) {
    std::cerr << "Error: " << error.what() << '\n';
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "Error: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace

#ifdef _WIN32
int wmain(int count, wchar_t** words) {
  std::vector<std::string> in_utf8;
  for (int index = 1; index < count; ++index) {
    in_utf8.push_back(std::filesystem::path(words[index]).u8string());
  }
  return exit_code_of(in_utf8);
}
#else
int main(int count, char** words) {
  return exit_code_of({words + 1, words + count});
}
#endif
