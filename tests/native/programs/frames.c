/* Prepares frames. Each is replaced by the network's input, or by the reason for refusing it.
 * Usage: frames ONNXRUNTIME (MODEL FILE HEIGHT WIDTH STRIDE CHROMA_OFFSET)... */
#include <string.h>

#include "expect.h"

static void replace(const char* path, const void* content, size_t bytes) {
  FILE* file = fopen(path, "wb");
  EXPECT(fwrite(content, 1, bytes, file) == bytes && fclose(file) == 0);
}

static void prepare(npucore_model* model, char** words) {
  FILE* file = fopen(words[0], "rb");
  fseek(file, 0, SEEK_END);
  const size_t bytes = (size_t)ftell(file), offset = (size_t)atol(words[4]);
  const size_t result_bytes = npucore_output(model, 0)->bytes;
  char* pixels = malloc(bytes); /* With no spare byte, a sanitizer sees any read past the end. */
  char* result = malloc(result_bytes);
  rewind(file);
  EXPECT(fread(pixels, 1, bytes, file) == bytes && fclose(file) == 0);
  const npucore_frame frame = {pixels,
                               (size_t)atol(words[1]),
                               (size_t)atol(words[2]),
                               (size_t)atol(words[3]),
                               offset ? pixels + offset : NULL,
                               0};
  if (npucore_bind_frame(model, 0, &frame) == NPUCORE_OK) {
    EXPECT(npucore_bind_output(model, 0, 0, result, result_bytes) == NPUCORE_OK);
    EXPECT(npucore_run(model, 0) == NPUCORE_OK);
    replace(words[0], result, result_bytes);
  } else {
    replace(words[0], npucore_last_error(), strlen(npucore_last_error()));
  }
  free(pixels);
  free(result);
}

int main(int count, char** words) {
  npucore_options options = {sizeof options};
  npucore_model* model = NULL;
  options.onnxruntime = words[1];
  options.stages = NPUCORE_PREPROCESS;
  for (int at = 2; at < count; at += 6) {
    if (model == NULL || strcmp(words[at], words[at - 6]) != 0) {
      npucore_close(model);
      EXPECT(npucore_open(words[at], &options, &model) == NPUCORE_OK);
    }
    prepare(model, words + at + 1);
  }
  npucore_close(model);
  return 0;
}
