package npucore;

import java.util.Objects;

/** These options say how to open a model. Each method sets one, and returns this object. */
public final class Options {
  public static final int PREPROCESS = 1;
  public static final int NETWORK = 2;
  public static final int POSTPROCESS = 4;

  String onnxruntime = "";
  String providerFolder = "";
  String target = "";
  String performanceMode = "";
  int stages;
  int threads;
  boolean allowCpuFallback;

  /** Sets the path of ONNX Runtime's library. All models share the first that is loaded. */
  public Options onnxruntime(String path) {
    onnxruntime = Objects.requireNonNull(path);
    return this;
  }

  /** Sets the folder of the provider's libraries, which on Android is nativeLibraryDir. */
  public Options providerFolder(String path) {
    providerFolder = Objects.requireNonNull(path);
    return this;
  }

  /** Picks the build for this chip, and not for the one that the system reports. */
  public Options target(String chip) {
    target = Objects.requireNonNull(chip);
    return this;
  }

  /** Sets one of the provider's performance modes, in place of the model's own. */
  public Options performanceMode(String mode) {
    performanceMode = Objects.requireNonNull(mode);
    return this;
  }

  /** Runs only these stages, such as NETWORK | POSTPROCESS. */
  public Options stages(int flags) {
    stages = flags;
    return this;
  }

  /** Sets the number of threads for the work on the CPU. */
  public Options threads(int count) {
    threads = count;
    return this;
  }

  /** Lets the CPU stand in for the accelerator, if the model was exported with --cpu-fallback. */
  public Options allowCpuFallback(boolean isAllowed) {
    allowCpuFallback = isAllowed;
    return this;
  }
}
