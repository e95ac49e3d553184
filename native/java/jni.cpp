// This file implements the methods of npucore.Native. Text crosses as UTF-8 bytes that end in a
// zero, since JNI's own strings are in another encoding.
#include <jni.h>

#include <cstring>
#include <new>
#include <vector>

#include "npucore.h"

namespace {

npucore_model* model_of(jlong handle) {
  return reinterpret_cast<npucore_model*>(handle);  // NOLINT(performance-no-int-to-ptr)
}

// A Text borrows the bytes of a Java array. They are null if the JVM has no memory left.
class Text {
 public:
  Text(JNIEnv* env, jbyteArray array)
      : env_(env),
        array_(array),
        bytes_(env->ExceptionCheck() ? nullptr : env->GetByteArrayElements(array, nullptr)) {}
  Text(const Text&) = delete;
  Text& operator=(const Text&) = delete;
  ~Text() {
    if (bytes_ != nullptr) env_->ReleaseByteArrayElements(array_, bytes_, JNI_ABORT);
  }

  const char* get() const { return reinterpret_cast<const char*>(bytes_); }

 private:
  JNIEnv* env_;
  jbyteArray array_;
  jbyte* bytes_;
};

jbyteArray to_java(JNIEnv* env, const char* text) {
  if (env->ExceptionCheck()) return nullptr;
  const auto length = static_cast<jsize>(std::strlen(text));
  jbyteArray array = env->NewByteArray(length);
  if (array != nullptr) {
    env->SetByteArrayRegion(array, 0, length, reinterpret_cast<const jbyte*>(text));
  }
  return array;
}

jlongArray to_java(JNIEnv* env, const int64_t* numbers, size_t count) {
  if (env->ExceptionCheck()) return nullptr;
  jlongArray array = env->NewLongArray(static_cast<jsize>(count));
  if (array != nullptr && count != 0) {
    static_assert(sizeof(jlong) == sizeof(int64_t));
    env->SetLongArrayRegion(array, 0, static_cast<jsize>(count),
                            reinterpret_cast<const jlong*>(numbers));
  }
  return array;
}

// Returns null, with an exception pending, if this or an earlier call of JNI has failed.
template <typename... Values>
jobject construct(JNIEnv* env, const char* name, const char* signature, Values... values) {
  jclass type = env->ExceptionCheck() ? nullptr : env->FindClass(name);
  jmethodID constructor = type != nullptr ? env->GetMethodID(type, "<init>", signature) : nullptr;
  return constructor != nullptr ? env->NewObject(type, constructor, values...) : nullptr;
}

void throw_if_failed(JNIEnv* env, npucore_status status) {
  if (status == NPUCORE_OK) return;
  jobject error = construct(env, "npucore/NpucoreException", "(I[B)V", jint{status},
                            to_java(env, npucore_last_error()));
  if (error != nullptr) env->Throw(static_cast<jthrowable>(error));
}

jobject to_java(JNIEnv* env, const npucore_tensor* tensor, npucore_status if_missing) {
  if (tensor == nullptr) {
    throw_if_failed(env, if_missing);
    return nullptr;
  }
  return construct(env, "npucore/Tensor", "([B[B[B[JIFI)V", to_java(env, tensor->name),
                   to_java(env, tensor->dtype), to_java(env, tensor->layout),
                   to_java(env, tensor->shape, tensor->rank), static_cast<jint>(tensor->bytes),
                   tensor->scale, jint{tensor->zero_point});
}

// Returns a copy of one row of an array of arrays. `read` is JNI's function for its type.
template <typename Element, typename Array>
std::vector<Element> row_of(JNIEnv* env, jobjectArray rows, jsize index,
                            void (JNIEnv::*read)(Array, jsize, jsize, Element*)) {
  const auto row = static_cast<Array>(env->GetObjectArrayElement(rows, index));
  std::vector<Element> copy(static_cast<size_t>(env->GetArrayLength(row)));
  (env->*read)(row, 0, static_cast<jsize>(copy.size()), copy.data());
  env->DeleteLocalRef(row);
  return copy;
}

}  // namespace

extern "C" {

JNIEXPORT jlong JNICALL Java_npucore_Native_open(JNIEnv* env, jclass, jbyteArray folder,
                                                 jbyteArray onnxruntime, jbyteArray provider_folder,
                                                 jbyteArray target, jbyteArray performance_mode,
                                                 jint stages, jint threads,
                                                 jboolean allow_cpu_fallback) {
  const Text folder_text(env, folder);
  const Text onnxruntime_text(env, onnxruntime);
  const Text provider_text(env, provider_folder);
  const Text target_text(env, target);
  const Text mode_text(env, performance_mode);
  if (env->ExceptionCheck()) return 0;
  const npucore_options options{
      sizeof options,    onnxruntime_text.get(), provider_text.get(),
      target_text.get(), mode_text.get(),        static_cast<uint32_t>(stages),
      threads,           allow_cpu_fallback};
  npucore_model* model = nullptr;
  throw_if_failed(env, npucore_open(folder_text.get(), &options, &model));
  return reinterpret_cast<jlong>(model);
}

JNIEXPORT void JNICALL Java_npucore_Native_close(JNIEnv*, jclass, jlong model) {
  npucore_close(model_of(model));
}

JNIEXPORT jobject JNICALL Java_npucore_Native_describe(JNIEnv* env, jclass, jlong model) {
  const npucore_description& facts = *npucore_describe(model_of(model));
  return construct(env, "npucore/Description", "([B[B[B[B[B[BIIIIII)V", to_java(env, facts.backend),
                   to_java(env, facts.target), to_java(env, facts.executed_on),
                   to_java(env, facts.processor), to_java(env, facts.summary),
                   to_java(env, facts.variant), jint{facts.is_cpu_fallback},
                   static_cast<jint>(facts.stages), static_cast<jint>(facts.input_count),
                   static_cast<jint>(facts.output_count), static_cast<jint>(facts.state_count),
                   static_cast<jint>(facts.variant_count));
}

JNIEXPORT jobject JNICALL Java_npucore_Native_input(JNIEnv* env, jclass, jlong model, jint index) {
  return to_java(env, npucore_input(model_of(model), index), NPUCORE_ERROR_ARGUMENT);
}

JNIEXPORT jobject JNICALL Java_npucore_Native_output(JNIEnv* env, jclass, jlong model, jint index) {
  return to_java(env, npucore_output(model_of(model), index), NPUCORE_ERROR_ARGUMENT);
}

JNIEXPORT jobject JNICALL Java_npucore_Native_result(JNIEnv* env, jclass, jlong model, jint slot,
                                                     jint index) {
  const bool has_slot = slot >= 0 && slot < NPUCORE_SLOTS;
  return to_java(env, npucore_result(model_of(model), slot, index),
                 has_slot ? NPUCORE_ERROR_BUSY : NPUCORE_ERROR_ARGUMENT);
}

JNIEXPORT void JNICALL Java_npucore_Native_bind(JNIEnv* env, jclass, jlong model, jint slot,
                                                jboolean is_input, jint index, jobject buffer) {
  void* data = env->GetDirectBufferAddress(buffer);
  const auto bytes = static_cast<size_t>(env->GetDirectBufferCapacity(buffer));
  throw_if_failed(env, is_input ? npucore_bind_input(model_of(model), slot, index, data, bytes)
                                : npucore_bind_output(model_of(model), slot, index, data, bytes));
}

JNIEXPORT void JNICALL Java_npucore_Native_bindFrame(JNIEnv* env, jclass, jlong model, jint slot,
                                                     jobject pixels, jint height, jint width,
                                                     jint row_stride, jobject chroma,
                                                     jint chroma_stride) {
  const npucore_frame frame{env->GetDirectBufferAddress(pixels),
                            static_cast<size_t>(height),
                            static_cast<size_t>(width),
                            static_cast<size_t>(row_stride),
                            chroma == nullptr ? nullptr : env->GetDirectBufferAddress(chroma),
                            static_cast<size_t>(chroma_stride)};
  throw_if_failed(env, npucore_bind_frame(model_of(model), slot, &frame));
}

JNIEXPORT void JNICALL Java_npucore_Native_run(JNIEnv* env, jclass, jlong model, jint slot) {
  throw_if_failed(env, npucore_run(model_of(model), slot));
}

JNIEXPORT void JNICALL Java_npucore_Native_start(JNIEnv* env, jclass, jlong model, jint slot) {
  throw_if_failed(env, npucore_start(model_of(model), slot));
}

JNIEXPORT void JNICALL Java_npucore_Native_finish(JNIEnv* env, jclass, jlong model, jint slot) {
  throw_if_failed(env, npucore_wait(model_of(model), slot));
}

JNIEXPORT jobject JNICALL Java_npucore_Native_state(JNIEnv* env, jclass, jlong model, jint index) {
  return to_java(env, npucore_state(model_of(model), index), NPUCORE_ERROR_ARGUMENT);
}

JNIEXPORT void JNICALL Java_npucore_Native_reset(JNIEnv* env, jclass, jlong model) {
  throw_if_failed(env, npucore_reset(model_of(model)));
}

JNIEXPORT void JNICALL Java_npucore_Native_copyState(JNIEnv* env, jclass, jlong model,
                                                     jboolean is_write, jint index,
                                                     jobject buffer) {
  void* data = env->GetDirectBufferAddress(buffer);
  const auto bytes = static_cast<size_t>(env->GetDirectBufferCapacity(buffer));
  throw_if_failed(env, is_write ? npucore_write_state(model_of(model), index, data, bytes)
                                : npucore_read_state(model_of(model), index, data, bytes));
}

JNIEXPORT void JNICALL Java_npucore_Native_setNewRows(JNIEnv* env, jclass, jlong model, jint slot,
                                                      jint count) {
  throw_if_failed(env, npucore_set_new_rows(model_of(model), slot, count));
}

JNIEXPORT jlong JNICALL Java_npucore_Native_variant(JNIEnv*, jclass, jlong model, jint index) {
  return reinterpret_cast<jlong>(npucore_variant(model_of(model), index));
}

JNIEXPORT jlong JNICALL Java_npucore_Native_variantFor(JNIEnv* env, jclass, jlong model,
                                                       jobjectArray inputs,
                                                       jobjectArray shapes) try {
  std::vector<std::vector<jbyte>> names;
  std::vector<std::vector<jlong>> sizes;
  std::vector<npucore_shape> wanted;
  for (jsize index = 0; index < env->GetArrayLength(inputs); ++index) {
    names.push_back(row_of(env, inputs, index, &JNIEnv::GetByteArrayRegion));
    if (env->ExceptionCheck()) return 0;
    sizes.push_back(row_of(env, shapes, index, &JNIEnv::GetLongArrayRegion));
    if (env->ExceptionCheck()) return 0;
    wanted.push_back({reinterpret_cast<const char*>(names.back().data()),
                      reinterpret_cast<const int64_t*>(sizes.back().data()), sizes.back().size()});
  }
  npucore_model* variant = npucore_variant_for(model_of(model), wanted.data(), wanted.size());
  if (variant == nullptr) throw_if_failed(env, NPUCORE_ERROR_ARGUMENT);
  return reinterpret_cast<jlong>(variant);
} catch (const std::bad_alloc&) {
  jclass type = env->FindClass("java/lang/OutOfMemoryError");
  if (type != nullptr) env->ThrowNew(type, "There is no memory for a copy of the shapes.");
  return 0;
}

}  // extern "C"
