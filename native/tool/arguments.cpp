#include "arguments.h"

#include <algorithm>
#include <charconv>
#include <sstream>

const char* const kUsage = R"(Usage: npucore-run MODEL [OPTIONS]

Load the folder MODEL that `npucore export` wrote, and say what runs it. Then run it or time it.

  --input NAME=FILE        Read an input's raw bytes. Given the network's own inputs, the
                           preprocess stage is left out. A state's name sets its start.
  --frame HEIGHTxWIDTH[:S] Take the input as frames of this size, with S bytes from row to row.
  --output DIR             Write the outputs as DIR/0.raw, DIR/1.raw and so on.
  --samples N              Take each input file as N samples in a row. The default is 1. With
                           state they are the steps of one sequence, and a file of one sample is
                           the same in every step.
  --variant NAME           Run this variant. The default is the one that the files' sizes fit.
  --runs N                 Time N runs of the first sample, or of zeros if there is no input.
  --warmup N               Run N times before timing. The default is 10.
  --providers DIR          Find the provider's libraries here. --qnn DIR does the same.
  --onnxruntime FILE       Load this library of ONNX Runtime.
  --target CHIP            Take the build for this chip, not for the one that is found.
  --performance-mode MODE  Use this mode, not the one that the model was built with.
  --stages LIST            Run only these, such as network or preprocess,network.
  --threads N              Use N threads on the CPU.
  --allow-cpu-fallback     Use the CPU if the accelerator cannot run the model.

The exit code is 2 for a mistake in the command or its files, and 1 if the model fails.
)";

namespace {

constexpr int kMostCount = 10'000'000;

int number_of(const std::string& flag, const std::string& text, int least) {
  int number = 0;
  const char* end = text.data() + text.size();
  const auto [rest, failure] = std::from_chars(text.data(), end, number);
  if (failure != std::errc() || rest != end || number < least || number > kMostCount) {
    throw UsageError(flag + " takes a whole number from " + std::to_string(least) + " to " +
                     std::to_string(kMostCount) + ", not \"" + text + "\".");
  }
  return number;
}

uint32_t stages_of(const std::string& list) {
  const std::map<std::string, uint32_t> flags{{"preprocess", NPUCORE_PREPROCESS},
                                              {"network", NPUCORE_NETWORK},
                                              {"postprocess", NPUCORE_POSTPROCESS}};
  uint32_t stages = 0;
  std::istringstream words(list);
  for (std::string word; std::getline(words, word, ',');) {
    if (flags.count(word) == 0) {
      throw UsageError("--stages takes preprocess, network and postprocess, not \"" + word + "\".");
    }
    stages |= flags.at(word);
  }
  return stages;
}

npucore_frame frame_of(const std::string& text) {
  const size_t times = text.find('x');
  const size_t colon = std::min(text.find(':'), text.size());
  if (times > colon)
    throw UsageError("--frame takes a size such as 480x640, not \"" + text + "\".");
  const auto number = [&](size_t begin, size_t end) {
    return static_cast<size_t>(number_of("--frame", text.substr(begin, end - begin), 1));
  };
  const size_t stride = colon == text.size() ? 0 : number(colon + 1, text.size());
  return {nullptr, number(0, times), number(times + 1, colon), stride, nullptr, 0};
}

void add_input(const std::string& pair, Arguments& arguments) {
  const size_t sign = pair.find('=');
  if (sign == std::string::npos) throw UsageError("--input takes NAME=FILE, not \"" + pair + "\".");
  const std::string name = pair.substr(0, sign);
  if (!arguments.input_files.emplace(name, pair.substr(sign + 1)).second) {
    throw UsageError("--input \"" + name + "\" is given twice.");
  }
}

void set_option(const std::string& flag, const std::string& value, Arguments& arguments) {
  const std::map<std::string, std::string*> texts{
      {"--output", &arguments.output_folder},
      {"--variant", &arguments.variant},
      {"--onnxruntime", &arguments.onnxruntime},
      {"--providers", &arguments.provider_folder},
      {"--qnn", &arguments.provider_folder},
      {"--target", &arguments.target},
      {"--performance-mode", &arguments.performance_mode}};
  const std::map<std::string, int*> counts{{"--samples", &arguments.samples},
                                           {"--runs", &arguments.runs},
                                           {"--threads", &arguments.threads}};
  if (texts.count(flag) != 0) {
    *texts.at(flag) = value;
  } else if (counts.count(flag) != 0) {
    *counts.at(flag) = number_of(flag, value, 1);
  } else if (flag == "--warmup") {
    arguments.warmup = number_of(flag, value, 0);
  } else if (flag == "--stages") {
    arguments.stages = stages_of(value);
  } else if (flag == "--frame") {
    arguments.frame = frame_of(value);
  } else if (flag == "--input") {
    add_input(value, arguments);
  } else {
    throw UsageError("there is no option " + flag + ". See --help.");
  }
}

}  // namespace

npucore_options Arguments::options() const {
  return {sizeof(npucore_options),
          onnxruntime.c_str(),
          provider_folder.c_str(),
          target.c_str(),
          performance_mode.c_str(),
          stages,
          threads,
          allow_cpu_fallback ? 1 : 0};
}

Arguments parse_arguments(const std::vector<std::string>& words) {
  Arguments arguments;
  for (size_t index = 0; index < words.size(); ++index) {
    const std::string& word = words[index];
    const size_t sign = word.find('=');
    if (word == "--help" || word == "-h") {
      arguments.wants_help = true;
      return arguments;
    }
    if (word == "--allow-cpu-fallback") {
      arguments.allow_cpu_fallback = true;
    } else if (word.rfind("--", 0) != 0) {
      if (!arguments.model.empty()) throw UsageError("\"" + word + "\" is a second model.");
      arguments.model = word;
    } else if (sign != std::string::npos) {
      set_option(word.substr(0, sign), word.substr(sign + 1), arguments);
    } else if (index + 1 < words.size()) {
      set_option(word, words[++index], arguments);
    } else {
      throw UsageError(word + " needs a value, or is no option. See --help.");
    }
  }
  if (arguments.model.empty()) throw UsageError("give the folder of a model. See --help.");
  if (!arguments.input_files.empty() && arguments.output_folder.empty() && arguments.runs == 0) {
    throw UsageError("say what to do with the input: give --output, --runs or both.");
  }
  return arguments;
}
