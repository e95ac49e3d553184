package npucore;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.locks.ReentrantReadWriteLock;

/**
 * A model is a folder from `npucore export` that has been loaded.
 *
 * <p>Bind a direct buffer to each input and output once, and then run it as often as you like. It
 * has two slots of buffers, 0 and 1, so that one can be filled while the other runs. Any thread may
 * call any method. Once the model is closed, running or binding throws IllegalStateException.
 *
 * <p>In a model with state, each run is one step. All slots and variants share the one state, so
 * their runs take effect in the order in which they were called or started.
 */
public final class Model implements AutoCloseable {
  public static final int SLOTS = 2;

  // A run may be writing to a model's buffers, so they must outlive a model that is never closed.
  private static final Set<Model> OPEN = Collections.synchronizedSet(new HashSet<>());

  // The model that was opened: this one, or the one whose variant this is.
  private final Model whole;
  // Calls share this lock, and closing takes it alone.
  private final ReentrantReadWriteLock lock;
  private final Description description;
  private final List<Tensor> inputs = new ArrayList<>();
  private final List<Tensor> outputs = new ArrayList<>();
  private final List<Tensor> state = new ArrayList<>();
  private final List<Model> variants;
  private final ByteBuffer[][] bound;
  private long handle;

  private Model(long handle, Model opened) {
    this.handle = handle;
    whole = opened == null ? this : opened;
    lock = opened == null ? new ReentrantReadWriteLock() : opened.lock;
    variants = opened == null ? new ArrayList<>() : opened.variants;
    description = Native.describe(handle);
    while (inputs.size() < description.inputCount) {
      inputs.add(Native.input(handle, inputs.size()));
    }
    while (outputs.size() < description.outputCount) {
      outputs.add(Native.output(handle, outputs.size()));
    }
    while (state.size() < description.stateCount) {
      state.add(Native.state(handle, state.size()));
    }
    // The opened model and its largest variant have the same slots, and so keep the same buffers.
    boolean isLargest = opened != null && description.variant.equals(opened.description.variant);
    bound = isLargest ? opened.bound : new ByteBuffer[SLOTS][inputs.size() + outputs.size() + 1];
    while (opened == null && variants.size() < description.variantCount) {
      variants.add(new Model(Native.variant(handle, variants.size()), this));
    }
  }

  /** Checks the model against its checksums, and loads it. */
  public static Model open(String folder, Options options) {
    long handle =
        Native.open(
            Native.toC(folder),
            Native.toC(options.onnxruntime),
            Native.toC(options.providerFolder),
            Native.toC(options.target),
            Native.toC(options.performanceMode),
            options.stages,
            options.threads,
            options.allowCpuFallback);
    Model model = new Model(handle, null);
    OPEN.add(model);
    return model;
  }

  public Description getDescription() {
    return description;
  }

  public List<Tensor> getInputs() {
    return Collections.unmodifiableList(inputs);
  }

  public List<Tensor> getOutputs() {
    return Collections.unmodifiableList(outputs);
  }

  /** Returns the tensors that the model keeps between runs, in the form in which it holds them. */
  public List<Tensor> getState() {
    return Collections.unmodifiableList(state);
  }

  /**
   * Returns the model at each of its shapes, the smallest first, or nothing if it has only one. A
   * variant has its own tensors and slots. The opened model runs the largest.
   */
  public List<Model> getVariants() {
    return Collections.unmodifiableList(variants);
  }

  public Model variant(String name) {
    List<String> names = new ArrayList<>();
    for (Model variant : variants) {
      if (variant.description.variant.equals(name)) {
        return variant;
      }
      names.add(variant.description.variant);
    }
    throw new IllegalArgumentException("There is no variant \"" + name + "\" among " + names + ".");
  }

  /**
   * Returns the smallest variant that holds inputs of these shapes. On an axis on which the
   * variants differ it may be longer, and the caller then pads its data at the end.
   */
  public Model variantFor(Map<String, long[]> shapes) {
    List<byte[]> names = new ArrayList<>();
    List<long[]> sizes = new ArrayList<>();
    for (Map.Entry<String, long[]> shape : shapes.entrySet()) {
      names.add(Native.toC(shape.getKey()));
      sizes.add(Objects.requireNonNull(shape.getValue()));
    }
    long model = enter();
    try {
      long found =
          Native.variantFor(model, names.toArray(new byte[0][]), sizes.toArray(new long[0][]));
      for (Model variant : variants) {
        if (variant.handle == found) {
          return variant;
        }
      }
      return this;
    } finally {
      leave();
    }
  }

  public Tensor input(String name) {
    return inputs.get(indexOf(name, inputs));
  }

  public Tensor output(String name) {
    return outputs.get(indexOf(name, outputs));
  }

  /** Makes every later run of the slot read the whole of this buffer, wherever its position is. */
  public void bindInput(int slot, String name, ByteBuffer buffer) {
    bind(slot, true, indexOf(name, inputs), buffer);
  }

  /**
   * Makes every later run of the slot read this frame as its first input, and resize and crop it.
   * The stride is the bytes from one row to the next. A YUV frame has both planes in the buffer.
   */
  public void bindFrame(int slot, ByteBuffer pixels, int height, int width, int rowStride) {
    bindFrame(slot, pixels, height, width, rowStride, null, rowStride);
  }

  /** Does the same for a YUV frame whose second plane has a buffer of its own. */
  public void bindFrame(
      int slot,
      ByteBuffer pixels,
      int height,
      int width,
      int rowStride,
      ByteBuffer chroma,
      int chromaStride) {
    Tensor input = inputs.get(0);
    boolean isYuv = input.layout.startsWith("nv");
    long rowBytes = width * (input.layout.equals("nhwc") ? input.getShape()[3] : 1);
    requireRows(pixels, isYuv && chroma == null ? height * 3L / 2 : height, rowBytes, rowStride);
    if (chroma != null) {
      requireRows(chroma, height / 2, rowBytes, chromaStride);
    }
    long model = enter();
    try {
      synchronized (bound) {
        int stride = chroma == null ? rowStride : chromaStride;
        Native.bindFrame(model, slot, pixels, height, width, rowStride, chroma, stride);
        bound[slot][0] = pixels;
        bound[slot][bound[slot].length - 1] = chroma;
      }
    } finally {
      leave();
    }
  }

  private static void requireRows(ByteBuffer buffer, long rows, long rowBytes, int stride) {
    long needed = (rows - 1) * stride + rowBytes;
    if (!buffer.isDirect() || stride < rowBytes || buffer.capacity() < needed) {
      throw new IllegalArgumentException(
          "The frame needs a direct buffer of "
              + needed
              + " bytes, and a stride of "
              + rowBytes
              + " or more.");
    }
  }

  /** Makes every later run of the slot write from the start of this buffer. */
  public void bindOutput(int slot, String name, ByteBuffer buffer) {
    requireWritable(name, buffer);
    bind(slot, false, indexOf(name, outputs), buffer);
  }

  /** Runs the model once on this thread. */
  public void run(int slot) {
    long model = enter();
    try {
      Native.run(model, slot);
    } finally {
      leave();
    }
  }

  /** Starts a run on the slot's own thread. Leave its buffers alone until waitFor returns. */
  public void start(int slot) {
    long model = enter();
    try {
      Native.start(model, slot);
    } finally {
      leave();
    }
  }

  /** Waits for the run that start began, and throws its error if it failed. */
  public void waitFor(int slot) {
    long model = enter();
    try {
      Native.finish(model, slot);
    } finally {
      leave();
    }
  }

  /** Returns an output with the shape and the size that the slot's last run gave it. */
  public Tensor result(int slot, String name) {
    long model = enter();
    try {
      return Native.result(model, slot, indexOf(name, outputs));
    } finally {
      leave();
    }
  }

  /** Starts a new sequence, from a state of zeros. */
  public void reset() {
    long model = enter();
    try {
      Native.reset(model);
    } finally {
      leave();
    }
  }

  /** Copies a tensor of the state into the whole of this buffer. */
  public void readState(String name, ByteBuffer buffer) {
    requireWritable(name, buffer);
    copyState(false, indexOf(name, state), buffer);
  }

  /** Replaces a tensor of the state with the whole of this buffer. */
  public void writeState(String name, ByteBuffer buffer) {
    copyState(true, indexOf(name, state), buffer);
  }

  /**
   * Says that of the rows that the slot's next step adds to a cache, only the first are real. The
   * others are padding, and are not kept.
   */
  public void setNewRows(int slot, int count) {
    if (count < 0) {
      throw new IllegalArgumentException("The number of new rows must not be negative.");
    }
    long model = enter();
    try {
      Native.setNewRows(model, slot, count);
    } finally {
      leave();
    }
  }

  /**
   * Waits for every run, and frees the model with its variants. The buffers stay valid. A second
   * call does nothing, and neither does closing a variant.
   */
  @Override
  public void close() {
    if (whole != this) {
      return;
    }
    lock.writeLock().lock();
    try {
      Native.close(handle);
      handle = 0;
      OPEN.remove(this);
    } finally {
      lock.writeLock().unlock();
    }
  }

  private static void requireWritable(String name, ByteBuffer buffer) {
    if (buffer.isReadOnly()) {
      throw new IllegalArgumentException("The buffer of \"" + name + "\" is read-only.");
    }
  }

  private static void requireNative(Tensor tensor, ByteBuffer buffer) {
    // Java's default order is the other one, and would give wrong numbers without any error.
    boolean isOrdered = buffer.order() == ByteOrder.nativeOrder() || tensor.dtype.endsWith("int8");
    if (!buffer.isDirect() || !isOrdered) {
      throw new IllegalArgumentException(
          "The buffer of \"" + tensor.name + "\" must be direct, and in the native byte order. "
              + "Get one from Tensor.allocate.");
    }
  }

  private void copyState(boolean isWrite, int index, ByteBuffer buffer) {
    requireNative(state.get(index), buffer);
    long model = enter();
    try {
      Native.copyState(model, isWrite, index, buffer);
    } finally {
      leave();
    }
  }

  private void bind(int slot, boolean isInput, int index, ByteBuffer buffer) {
    requireNative((isInput ? inputs : outputs).get(index), buffer);
    long model = enter();
    try {
      synchronized (bound) {
        Native.bind(model, slot, isInput, index, buffer);
        bound[slot][isInput ? index : inputs.size() + index] = buffer;
      }
    } finally {
      leave();
    }
  }

  private long enter() {
    lock.readLock().lock();
    if (whole.handle == 0) {
      leave();
      throw new IllegalStateException("The model is closed.");
    }
    return handle;
  }

  private void leave() {
    lock.readLock().unlock();
  }

  private static int indexOf(String name, List<Tensor> tensors) {
    for (int index = 0; index < tensors.size(); index++) {
      if (tensors.get(index).name.equals(name)) {
        return index;
      }
    }
    throw new IllegalArgumentException("There is no \"" + name + "\" among " + tensors + ".");
  }
}
