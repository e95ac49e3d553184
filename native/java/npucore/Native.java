package npucore;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** These methods call the functions of npucore.h. They trust the handle, which Model guards. */
final class Native {
  static {
    // Windows does not look for a library's own needs on Java's path.
    System.loadLibrary("npucore");
    System.loadLibrary("npucore_jni");
  }

  private Native() {}

  static byte[] toC(String text) {
    if (text.indexOf('\0') >= 0) {
      throw new IllegalArgumentException("A path or a name must not hold a null character.");
    }
    return (text + '\0').getBytes(StandardCharsets.UTF_8);
  }

  static String fromC(byte[] text) {
    return new String(text, StandardCharsets.UTF_8);
  }

  static native long open(
      byte[] folder,
      byte[] onnxruntime,
      byte[] providerFolder,
      byte[] target,
      byte[] performanceMode,
      int stages,
      int threads,
      boolean allowCpuFallback);

  static native void close(long model);

  static native Description describe(long model);

  static native Tensor input(long model, int index);

  static native Tensor output(long model, int index);

  static native Tensor result(long model, int slot, int index);

  static native void bind(long model, int slot, boolean isInput, int index, ByteBuffer buffer);

  static native void bindFrame(
      long model,
      int slot,
      ByteBuffer pixels,
      int height,
      int width,
      int rowStride,
      ByteBuffer chroma,
      int chromaStride);

  static native void run(long model, int slot);

  static native void start(long model, int slot);

  static native void finish(long model, int slot);

  static native Tensor state(long model, int index);

  static native void reset(long model);

  static native void copyState(long model, boolean isWrite, int index, ByteBuffer buffer);

  static native void setNewRows(long model, int slot, int count);

  static native long variant(long model, int index);

  static native long variantFor(long model, byte[][] inputs, long[][] shapes);
}
