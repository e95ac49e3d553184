package npucore;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.locks.ReentrantReadWriteLock;

/**
 * A model is a folder from `npucore export` that has been loaded.
 *
 * <p>Bind a direct buffer to each input and output once, and then run it as often as you like. It
 * has two slots of buffers, 0 and 1, so that one can be filled while the other runs. Any thread may
 * call any method. Once the model is closed, running or binding throws IllegalStateException.
 */
public final class Model implements AutoCloseable {
  public static final int SLOTS = 2;

  // A run may be writing to a model's buffers, so they must outlive a model that is never closed.
  private static final Set<Model> OPEN = Collections.synchronizedSet(new HashSet<>());

  // Calls share this lock, and closing takes it alone.
  private final ReentrantReadWriteLock lock = new ReentrantReadWriteLock();
  private final Description description;
  private final List<Tensor> inputs = new ArrayList<>();
  private final List<Tensor> outputs = new ArrayList<>();
  private final ByteBuffer[][] bound;
  private long handle;

  private Model(long handle) {
    this.handle = handle;
    description = Native.describe(handle);
    while (inputs.size() < description.inputCount) {
      inputs.add(Native.input(handle, inputs.size()));
    }
    while (outputs.size() < description.outputCount) {
      outputs.add(Native.output(handle, outputs.size()));
    }
    bound = new ByteBuffer[SLOTS][inputs.size() + outputs.size()];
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
    Model model = new Model(handle);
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

  /** Makes every later run of the slot write from the start of this buffer. */
  public void bindOutput(int slot, String name, ByteBuffer buffer) {
    if (buffer.isReadOnly()) {
      throw new IllegalArgumentException("The buffer of \"" + name + "\" is read-only.");
    }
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

  /** Waits for every run, and frees the model. The buffers stay valid. A second call does nothing. */
  @Override
  public void close() {
    lock.writeLock().lock();
    try {
      Native.close(handle);
      handle = 0;
      OPEN.remove(this);
    } finally {
      lock.writeLock().unlock();
    }
  }

  private void bind(int slot, boolean isInput, int index, ByteBuffer buffer) {
    Tensor tensor = (isInput ? inputs : outputs).get(index);
    // Java's default order is the other one, and would give wrong numbers without any error.
    boolean isOrdered = buffer.order() == ByteOrder.nativeOrder() || tensor.dtype.endsWith("int8");
    if (!buffer.isDirect() || !isOrdered) {
      throw new IllegalArgumentException(
          "The buffer of \"" + tensor.name + "\" must be direct, and in the native byte order. "
              + "Get one from Tensor.allocate.");
    }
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
    if (handle == 0) {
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
