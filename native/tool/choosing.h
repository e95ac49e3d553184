// This file opens the stages and the variant of a model that take the user's input files.
#pragma once

#include <array>
#include <memory>

#include "arguments.h"
#include "raw_files.h"

using Model = std::unique_ptr<npucore_model, decltype(&npucore_close)>;

// Throws the runtime's last error unless the status is NPUCORE_OK.
void check(npucore_status status);

// Returns the model from the first stage that takes the inputs that the user named.
Model open_for_inputs(const Arguments& arguments);

// Returns the variant that the user named, or else the one that the files' sizes fit.
npucore_model* choose_variant(npucore_model* model, const Arguments& arguments);

std::string variant_names(npucore_model* model);

// Returns the rows of a frame for this input, and the bytes in each.
std::array<int64_t, 2> frame_shape(const npucore_tensor& input, const npucore_frame& frame);

// Returns the file of each input, or nothing if the user gave none.
std::vector<InputFile> open_inputs(const npucore_model* model, const Arguments& arguments);
