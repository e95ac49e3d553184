/* This is the C interface of npucore's runtime, which runs a folder that `npucore export` wrote.
 *
 * Open a model, bind a buffer to each input and output once, and then run it as often as you like.
 *
 * The ABI is stable. Later versions only add functions, status codes, and fields at the end of a
 * struct. All text is UTF-8. Every function may be called from any thread, but no other call on a
 * model or its variants may overlap with or follow `npucore_close`.
 */
#ifndef NPUCORE_H
#define NPUCORE_H

#include <stddef.h>
#include <stdint.h>

#if !defined(_WIN32)
#define NPUCORE_API __attribute__((visibility("default")))
#elif defined(NPUCORE_BUILDING)
#define NPUCORE_API __declspec(dllexport)
#else
#define NPUCORE_API __declspec(dllimport)
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* A model has this many sets of buffers. One can be filled while the other runs. */
#define NPUCORE_SLOTS 2

/* A call returns one of the codes below. After an error, `npucore_last_error` has the message. */
typedef int32_t npucore_status;
enum {
  NPUCORE_OK = 0,
  NPUCORE_ERROR_ARGUMENT = 1,    /* An argument or an option is not valid. */
  NPUCORE_ERROR_FILE = 2,        /* A file of the model is missing, damaged or foreign. */
  NPUCORE_ERROR_VERSION = 3,     /* The model or the options need a newer runtime. */
  NPUCORE_ERROR_LIBRARY = 4,     /* ONNX Runtime or a provider is missing or too old. */
  NPUCORE_ERROR_NO_DEVICE = 5,   /* There is no such processor here, or no build for this chip. */
  NPUCORE_ERROR_UNSUPPORTED = 6, /* Only the vendor's runtime can do this. */
  NPUCORE_ERROR_LOAD = 7,        /* ONNX Runtime or the device refused the model. */
  NPUCORE_ERROR_BUFFER = 8,      /* A buffer is unbound, misaligned, shared or of a wrong size. */
  NPUCORE_ERROR_BUSY = 9,        /* The slot is running, or has not been waited for. */
  NPUCORE_ERROR_RUN = 10,        /* An inference failed. */
  NPUCORE_ERROR_SYSTEM = 11      /* The system has no memory or no thread left. */
};

/* These flags name the stages of a model. Every model has a network, and may have the others. */
enum { NPUCORE_PREPROCESS = 1, NPUCORE_NETWORK = 2, NPUCORE_POSTPROCESS = 4 };

typedef struct npucore_model npucore_model;

/* Zero is the default of every option, so start with `npucore_options o = {sizeof o};`. */
typedef struct npucore_options {
  size_t struct_size;
  /* The path of ONNX Runtime's library. The default is the one that CMake found, or else the one
   * that the system finds. All models of a process share the first that is loaded. */
  const char* onnxruntime;
  /* The folder that holds the provider's libraries, such as Qualcomm's. */
  const char* provider_folder;
  /* The chip to pick a build for. The default is the chip that the system reports. */
  const char* target;
  /* One of the provider's performance modes. The default is the one that the model was built with.
   * Qualcomm's "burst" and "high_performance" last only for each run, and the others until the
   * model is closed. A CPU has none, and ignores this. */
  const char* performance_mode;
  /* The stages to run, which must follow each other. The default is all of them. */
  uint32_t stages;
  /* The number of threads for the work on the CPU. */
  int32_t threads;
  /* If this is not 0 and the accelerator cannot run the network, the CPU does. That needs a model
   * from `npucore export --cpu-fallback`. */
  int32_t allow_cpu_fallback;
} npucore_options;

/* A tensor is dense and in row-major order, with the machine's byte order. */
typedef struct npucore_tensor {
  const char* name;
  const char* dtype;    /* NumPy's name of the element type, such as "float32" or "uint8". */
  const char* layout;   /* "nchw", "nhwc", "nv12" or "nv21" for an image, and otherwise "". */
  const int64_t* shape; /* A size is -1 if only a run can tell it. */
  size_t rank;
  size_t bytes; /* This is 0 if a size is -1. */
  float scale;  /* If this is not 0, then real = (integer - zero_point) * scale. */
  int32_t zero_point;
} npucore_tensor;

typedef struct npucore_description {
  const char* backend;
  const char* target;      /* The chip that the chosen build was made for, or "". */
  const char* executed_on; /* "device", "host" or "vendor_simulator". */
  const char* processor;   /* "npu", "dsp", "gpu" or "cpu", which runs the network. */
  const char* summary;     /* A sentence about what runs the model, and about any fallback. */
  int32_t is_cpu_fallback;
  uint32_t stages; /* The stages that a run goes through. */
  size_t input_count;
  size_t output_count;
  size_t state_count;
  size_t variant_count; /* This is 0 for a model of one shape. */
  const char* variant;  /* The name of the variant that this handle runs, or "". */
} npucore_description;

/* This is the shape of the data that an application has for one input. */
typedef struct npucore_shape {
  const char* input;
  const int64_t* sizes;
  size_t rank;
} npucore_shape;

/* A frame is an image of any size, up to 8192 pixels a side. Its bytes are in the layout of the
 * model's first input: RGB or grey for "nhwc", or else "nv12" or "nv21". */
typedef struct npucore_frame {
  const void* pixels;
  size_t height;
  size_t width;
  size_t row_stride;    /* The bytes from one row to the next. 0 means that there is no gap. */
  const void* chroma;   /* The second plane of a YUV frame. NULL means right behind the first. */
  size_t chroma_stride; /* 0 means `row_stride`. */
} npucore_frame;

/* Check the model in `folder` against its checksums, and load it. `options` may be NULL. After an
 * error, `*model` is NULL. */
NPUCORE_API npucore_status npucore_open(const char* folder, const npucore_options* options,
                                        npucore_model** model);

/* Wait for the runs that were started, and free the model. NULL is allowed. */
NPUCORE_API void npucore_close(npucore_model* model);

/* These return memory that lives as long as the model, or NULL if an argument is not valid. */
NPUCORE_API const npucore_description* npucore_describe(const npucore_model* model);
NPUCORE_API const npucore_tensor* npucore_input(const npucore_model* model, size_t index);
NPUCORE_API const npucore_tensor* npucore_output(const npucore_model* model, size_t index);

/* Make every later run of `slot` use this buffer, which stays the caller's. It must be aligned to
 * its element type, and live until it is replaced or the model is closed. `bytes` must be the
 * tensor's. An output with a size of -1 takes a buffer of any size that holds the result. */
NPUCORE_API npucore_status npucore_bind_input(npucore_model* model, size_t slot, size_t index,
                                              const void* data, size_t bytes);
NPUCORE_API npucore_status npucore_bind_output(npucore_model* model, size_t slot, size_t index,
                                               void* data, size_t bytes);

/* Make every later run of `slot` read this frame as its first input, and resize and crop it as the
 * model's steps say. Boxes and keypoints then come in the frame's own pixels. Binding a frame of
 * the last one's size is quick. The model's README says whether it takes frames. */
NPUCORE_API npucore_status npucore_bind_frame(npucore_model* model, size_t slot,
                                              const npucore_frame* frame);

/* Run the model once on this thread. After an error, the outputs hold no result. */
NPUCORE_API npucore_status npucore_run(npucore_model* model, size_t slot);

/* Start a run on the slot's own thread. Leave its buffers alone until `npucore_wait` returns. */
NPUCORE_API npucore_status npucore_start(npucore_model* model, size_t slot);

/* Wait for the run that `npucore_start` began, and return its status. */
NPUCORE_API npucore_status npucore_wait(npucore_model* model, size_t slot);

/* Return an output with the shape and the bytes that the slot's last run gave it, even if its
 * buffer was too small for them. The next run of the slot changes the answer. */
NPUCORE_API const npucore_tensor* npucore_result(const npucore_model* model, size_t slot,
                                                 size_t index);

/* State is what a model keeps from one run to the next, such as a cache. It starts as zeros, stays
 * inside the model, and is among neither its inputs nor its outputs. Each run is then one step, and
 * a run that fails leaves the state as it was.
 *
 * All slots and variants share the one state. So their runs, and the three calls that reset, read
 * and write it, take effect one at a time, in the order in which they were called or started. */

/* Return a tensor of the state in the form in which it is held, which may be quantized. */
NPUCORE_API const npucore_tensor* npucore_state(const npucore_model* model, size_t index);

/* Start a new sequence. A model without state is left as it is. */
NPUCORE_API npucore_status npucore_reset(npucore_model* model);

/* Copy a tensor of the state out or in, to save a sequence or to start from something other than
 * zeros. `bytes` must be the tensor's. */
NPUCORE_API npucore_status npucore_read_state(npucore_model* model, size_t index, void* data,
                                              size_t bytes);
NPUCORE_API npucore_status npucore_write_state(npucore_model* model, size_t index, const void* data,
                                               size_t bytes);

/* Say that of the rows that the slot's next step adds to a cache, only the first `count` are real.
 * The others are padding, and are not kept. This lasts until one run of the slot has succeeded. It
 * is refused if the step adds fewer rows, or replaces a tensor of the state whole. */
NPUCORE_API npucore_status npucore_set_new_rows(npucore_model* model, size_t slot, size_t count);

/* A variant is the model at one set of shapes. Its handle works in every call, has its own tensors
 * and slots, and lives as long as the model: closing it does nothing. The model's own handle runs
 * the largest variant. Both calls return NULL after an error. */

/* Return a variant. They are numbered from the smallest. */
NPUCORE_API npucore_model* npucore_variant(npucore_model* model, size_t index);

/* Return the smallest variant that holds inputs of these `count` shapes. On an axis on which the
 * variants differ it may be longer, and the caller then pads its data at the end. A model of one
 * shape returns itself. */
NPUCORE_API npucore_model* npucore_variant_for(npucore_model* model, const npucore_shape* shapes,
                                               size_t count);

/* Return the message of this thread's last error. Its next error replaces it. */
NPUCORE_API const char* npucore_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
