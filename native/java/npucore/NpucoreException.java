package npucore;

/** This exception carries an error of the runtime. Its message names the cause. */
public final class NpucoreException extends RuntimeException {
  /** These are the errors of npucore.h, in its order. */
  public enum Code {
    ARGUMENT,
    FILE,
    VERSION,
    LIBRARY,
    NO_DEVICE,
    UNSUPPORTED,
    LOAD,
    BUFFER,
    BUSY,
    RUN,
    SYSTEM
  }

  private static final long serialVersionUID = 1;
  private final Code code;

  NpucoreException(int status, byte[] message) {
    super(Native.fromC(message));
    code = Code.values()[status - 1];
  }

  public Code getCode() {
    return code;
  }
}
