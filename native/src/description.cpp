#include "description.h"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "error.h"

namespace npucore {
namespace {

using Json = nlohmann::json;

constexpr int64_t kSchemaVersion = 3;
constexpr int64_t kMostBytes = std::numeric_limits<int32_t>::max();
constexpr std::array<ElementType, 12> kElementTypes{{
    {"float32", 1, 4},
    {"uint8", 2, 1},
    {"int8", 3, 1},
    {"uint16", 4, 2},
    {"int16", 5, 2},
    {"int32", 6, 4},
    {"int64", 7, 8},
    {"bool", 9, 1},
    {"float16", 10, 2},
    {"float64", 11, 8},
    {"uint32", 12, 4},
    {"uint64", 13, 8},
}};

void require(bool holds, const std::string& problem) {
  if (!holds) throw std::invalid_argument(problem);
}

std::string text_of(const Json& json) {
  auto text = json.get<std::string>();
  require(text.find('\0') == std::string::npos, "a text has a null character");
  return text;
}

std::string text_or_empty(const Json& json) {
  return json.is_null() ? "" : text_of(json);
}

// Returns false for a field that is null, or that an earlier npucore did not write.
bool has(const Json& json, const char* key) {
  return json.contains(key) && !json.at(key).is_null();
}

int64_t integer_of(const Json& json, int64_t least, int64_t most) {
  require(json.is_number_integer(), "a whole number is expected");
  const auto number = json.get<int64_t>();
  const bool has_wrapped = json.is_number_unsigned() && number < 0;
  require(!has_wrapped && least <= number && number <= most, "a number is out of range");
  return number;
}

template <typename Read>
auto list_of(const Json& json, Read read) {
  require(json.is_array(), "a list is expected");
  std::vector<decltype(read(json))> items;
  for (const Json& item : json) items.push_back(read(item));
  return items;
}

template <typename Read>
auto map_of(const Json& json, Read read) {
  require(json.is_object(), "a mapping is expected");
  std::map<std::string, decltype(read(json))> items;
  for (const auto& item : json.items()) items.emplace(text_of(item.key()), read(item.value()));
  return items;
}

// A file that the description names must stay inside the model's folder, on any system.
void require_inside(const std::string& path) {
  const bool is_absolute = path.empty() || path[0] == '/';
  const bool goes_up = ('/' + path + '/').find("/../") != std::string::npos;
  const bool has_drive_or_backslash = path.find_first_of(":\\") != std::string::npos;
  require(!is_absolute && !goes_up && !has_drive_or_backslash,
          in_quotes(path) + " is not inside the folder");
}

std::string library_of(const Json& json) {
  std::string name = text_or_empty(json);
  require(name.find_first_of("/:\\") == std::string::npos, in_quotes(name) + " is no library name");
  return name;
}

int64_t size_of(const Json& json) {
  return json.is_null() ? kDynamic : integer_of(json, 0, kMostBytes);
}

Tensor tensor_of(const Json& json) {
  Tensor tensor;
  tensor.name = text_of(json.at("name"));
  const std::string dtype = text_of(json.at("dtype"));
  for (const ElementType& type : kElementTypes) {
    if (dtype == type.name) tensor.type = &type;
  }
  require(tensor.type != nullptr, in_quotes(tensor.name) + " has the unknown type " + dtype);
  tensor.shape = list_of(json.at("shape"), size_of);
  auto bytes = static_cast<int64_t>(tensor.type->bytes);
  for (const int64_t size : tensor.shape) {
    bytes *= std::max<int64_t>(size, 1);
    require(bytes <= kMostBytes, in_quotes(tensor.name) + " is over the limit of 2 GB");
  }
  tensor.layout = text_or_empty(json.at("layout"));
  const Json& encoding = json.at("encoding");
  if (!encoding.is_null()) {
    const auto scale = encoding.at("scale").at(0).get<double>();
    require(scale > 0 && scale <= std::numeric_limits<float>::max(), "a scale is out of range");
    tensor.scale = static_cast<float>(scale);
    const Json& zero_point = encoding.at("zero_point").at(0);
    tensor.zero_point = static_cast<int32_t>(integer_of(zero_point, -kMostBytes, kMostBytes));
  }
  return tensor;
}

Port port_of(const Json& json) {
  return {tensor_of(json), text_of(json.at("name_in_file"))};
}

Provider provider_of(const Json& json) {
  Provider provider;
  provider.name = text_of(json.at("name"));
  provider.options = map_of(json.at("options"), text_of);
  provider.threads = static_cast<int>(integer_of(json.at("threads"), 0, kMostThreads));
  provider.library = library_of(json.at("library"));
  provider.library_options = map_of(json.at("library_options"), library_of);
  provider.folder_variables = list_of(json.at("folder_variables"), text_of);
  if (!json.at("simulator_options").is_null()) {
    provider.simulator_options = map_of(json.at("simulator_options"), text_of);
  }
  if (has(json, "simulator_obstacle")) {
    provider.simulator_obstacle = text_of(json.at("simulator_obstacle"));
  }
  provider.performance_option = text_or_empty(json.at("performance_option"));
  provider.performance_modes = list_of(json.at("performance_modes"), text_of);
  if (has(json, "dynamic_performance_option")) {
    provider.momentary_modes = list_of(json.at("momentary_modes"), text_of);
    provider.resting_mode = text_of(json.at("resting_mode"));
    provider.dynamic_performance_option = text_of(json.at("dynamic_performance_option"));
  }
  return provider;
}

Part part_of(const Json& json) {
  Part part;
  part.file = text_of(json.at("file"));
  part.processor = text_of(json.at("processor"));
  if (!json.at("provider").is_null()) part.provider = provider_of(json.at("provider"));
  part.vendor_runtime = text_or_empty(json.at("vendor_runtime"));
  part.config = map_of(json.at("config"), text_of);
  part.inputs = list_of(json.at("inputs"), port_of);
  part.outputs = list_of(json.at("outputs"), port_of);
  require(!part.outputs.empty(), part.file + " has no outputs");
  return part;
}

Tie tie_of(const Json& json) {
  return {tensor_of(json.at("input")), tensor_of(json.at("output"))};
}

Stage stage_of(const Json& json) {
  const std::map<std::string, uint32_t> flags{{"preprocess", NPUCORE_PREPROCESS},
                                              {"network", NPUCORE_NETWORK},
                                              {"postprocess", NPUCORE_POSTPROCESS}};
  const std::string name = text_of(json.at("name"));
  require(flags.count(name) != 0, "there is no stage " + in_quotes(name));
  return {flags.at(name), list_of(json.at("inputs"), tensor_of),
          list_of(json.at("outputs"), tensor_of), list_of(json.at("parts"), part_of),
          has(json, "state") ? list_of(json.at("state"), tie_of) : std::vector<Tie>()};
}

Variant variant_of(const Json& json) {
  Variant variant{text_of(json.at("name")), list_of(json.at("stages"), stage_of)};
  require(!variant.name.empty(), "a variant has no name");
  return variant;
}

std::string choice_of(const Json& json, std::initializer_list<const char*> choices) {
  std::string text = text_or_empty(json);
  require(std::find(choices.begin(), choices.end(), text) != choices.end(),
          in_quotes(text) + " is no choice there");
  return text;
}

std::array<int64_t, 2> sides_of(const Json& json, int64_t least) {
  return {integer_of(json.at(0), least, kMostFrameSide),
          integer_of(json.at(1), least, kMostFrameSide)};
}

bool is_tensor(const Tensor& tensor, const std::string& dtype, const std::vector<int64_t>& shape) {
  return tensor.type->name == dtype && tensor.shape == shape;
}

// The scaler trusts the sizes of its tensors.
void require_images(const Scaling& scaling, const Stage& first) {
  const std::vector<int64_t>& shape = scaling.output.shape;
  require(shape.size() == 4 && std::min(shape[1], shape[2]) > 0 && first.inputs.size() == 1,
          "the frames give no image");
  const int64_t channels = shape[3] == 1 && !scaling.is_yuv() ? 1 : 3;
  std::vector<int64_t> input{1, shape[1], shape[2], channels};
  const bool has_results =
      is_tensor(scaling.output, "uint8", input) && is_tensor(scaling.placement, "float64", {3, 3});
  if (scaling.frame_size) {
    const auto [height, width] = *scaling.frame_size;
    input = {1, height, width, channels};
    if (scaling.is_yuv()) input = {1, height * 3 / 2, width, 1};
  }
  require(has_results && is_tensor(first.inputs[0], "uint8", input), "the frames do not fit");
}

Scaling scaling_of(const Json& json, const Stage& first) {
  Scaling scaling;
  scaling.layout = choice_of(json.at("layout"), {"nhwc", "nv12", "nv21"});
  for (size_t at = 0; scaling.is_yuv() && at < scaling.yuv_weights.size(); ++at) {
    const Json& weight = json.at("yuv_weights").at(at / 3).at(at % 3);
    scaling.yuv_weights[at] = static_cast<int32_t>(integer_of(weight, -1024, 1024));
  }
  scaling.yuv_black = static_cast<int32_t>(integer_of(json.at("yuv_black"), 0, 255));
  scaling.swaps_channels = json.at("swaps_channels").get<bool>();
  scaling.fit = choice_of(json.at("fit"), {"", "size", "short_side", "height", "letterbox"});
  scaling.size = sides_of(json.at("size"), 1);
  scaling.interpolation =
      choice_of(json.at("interpolation"), {"nearest", "box", "bilinear", "bicubic", "lanczos"});
  scaling.matches = choice_of(json.at("matches"), {"pillow", "opencv"});
  scaling.may_start_with_height = json.at("may_start_with_height").get<bool>();
  scaling.border = static_cast<uint8_t>(integer_of(json.at("border"), 0, 255));
  scaling.crop = choice_of(json.at("crop"), {"", "down", "even", "corner"});
  require(scaling.crop.empty() || scaling.fit != "letterbox", "a letterbox is not cropped");
  scaling.corner = sides_of(json.at("corner"), 0);
  if (has(json, "frame_size")) scaling.frame_size = sides_of(json.at("frame_size"), 1);
  scaling.output = tensor_of(json.at("output"));
  scaling.placement = tensor_of(json.at("placement"));
  require_images(scaling, first);
  return scaling;
}

Checksum checksum_of(const Json& json) {
  const int64_t size = integer_of(json.at("size"), 0, std::numeric_limits<int64_t>::max());
  return {text_of(json.at("sha256")), static_cast<uint64_t>(size)};
}

void require_whole(const Variant& variant, const Build& build) {
  uint32_t earlier = 0;
  for (const Stage& stage : variant.stages) {
    require(stage.flag > earlier, "the stages are out of order");
    earlier |= stage.flag;
    require(!stage.parts.empty(), "a stage has no parts");
    for (const Part& part : stage.parts) {
      require(build.files.count(part.file) != 0, in_quotes(part.file) + " has no checksum");
    }
  }
  require((earlier & NPUCORE_NETWORK) != 0, "a build has no network");
}

Build build_of(const Json& json) {
  Build build{text_or_empty(json.at("target")),
              json.at("is_cpu_fallback").get<bool>(),
              {},
              map_of(json.at("files"), checksum_of),
              std::nullopt};
  if (has(json, "variants")) build.variants = list_of(json.at("variants"), variant_of);
  if (build.variants.empty()) build.variants.push_back({"", list_of(json.at("stages"), stage_of)});
  for (const auto& file : build.files) require_inside(file.first);
  for (const Variant& variant : build.variants) require_whole(variant, build);
  if (has(json, "scaling")) {
    require(build.variants.size() == 1, "variants take no frames");
    build.scaling = scaling_of(json.at("scaling"), build.variants[0].stages[0]);
  }
  return build;
}

int64_t soc_id_of(const Json& json) {
  return integer_of(json, 0, kMostBytes);
}

Chip chip_of(const Json& json) {
  return {text_of(json.at("name")), list_of(json.at("soc_ids"), soc_id_of),
          text_or_empty(json.at("runs"))};
}

Description description_of(const Json& json, const std::string& title) {
  const bool is_ours = json.is_object() && json.contains("generator") && json.contains("builds");
  require(is_ours && json.at("generator") == "npucore", "npucore export did not write it");
  const int64_t version = integer_of(json.at("schema_version"), 1, kMostBytes);
  if (version > kSchemaVersion) {
    throw Error(NPUCORE_ERROR_VERSION, title + ": format " + std::to_string(version) +
                                           " is from a newer npucore. Build the runtime's sources "
                                           "that were exported with this model.");
  }
  Description description{text_of(json.at("backend")), list_of(json.at("builds"), build_of),
                          list_of(json.at("chips"), chip_of)};
  require(!description.builds.empty() && !description.builds[0].is_cpu_fallback, "it has no build");
  return description;
}

}  // namespace

bool Tensor::is_static() const {
  return std::find(shape.begin(), shape.end(), kDynamic) == shape.end();
}

size_t Tensor::bytes() const {
  if (!is_static()) return 0;
  size_t total = type->bytes;
  for (const int64_t size : shape) total *= static_cast<size_t>(size);
  return total;
}

npucore_tensor Tensor::view() const {
  return {name.c_str(), type->name, layout.c_str(), shape.data(),
          shape.size(), bytes(),    scale,          zero_point};
}

Description parse_description(const std::string& text, const std::string& title) {
  const auto damaged = [&](const std::exception& cause) {
    return Error(NPUCORE_ERROR_FILE, title + ": not the description of a model, or damaged: " +
                                         cause.what() + ". Export the model again.");
  };
  try {
    return description_of(Json::parse(text), title);
  } catch (const Json::exception& error) {
    throw damaged(error);
  } catch (const std::invalid_argument& error) {
    throw damaged(error);
  }
}

}  // namespace npucore
