import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import npucore.Model;
import npucore.NpucoreException;
import npucore.Options;
import npucore.Tensor;

/** Usage: Misuse MODEL. It prints what each mistake throws. */
public class Misuse {
  static void show(String mistake, Runnable action) {
    try {
      action.run();
      System.out.println(mistake + ": nothing");
    } catch (NpucoreException error) {
      System.out.println(mistake + ": " + error.getCode());
    } catch (RuntimeException error) {
      System.out.println(mistake + ": " + error.getClass().getSimpleName());
    }
  }

  public static void main(String[] arguments) throws Exception {
    show("missing folder", () -> Model.open("nowhere-\uD83D\uDE00", new Options()));
    Model model = Model.open(arguments[0], new Options());
    Tensor image = model.input("image");
    show("unbound", () -> model.run(0));
    show("unknown name", () -> model.bindInput(0, "picture", image.allocate()));
    show("wrong slot", () -> model.bindInput(-1, "image", image.allocate()));
    show("wrong size", () -> model.bindInput(0, "image", Tensor.allocate(image.bytes - 4)));
    show("null", () -> model.bindInput(0, "image", null));
    show("on the heap", () -> model.bindInput(0, "image", ByteBuffer.allocate(image.bytes).order(ByteOrder.nativeOrder())));
    show("big-endian", () -> model.bindInput(0, "image", ByteBuffer.allocateDirect(image.bytes)));
    ByteBuffer readOnly = model.output("logits").allocate().asReadOnlyBuffer();
    show("read-only", () -> model.bindOutput(0, "logits", readOnly.order(ByteOrder.nativeOrder())));
    // Only the model holds these buffers, and the collector must leave them alone.
    for (int slot = 0; slot < Model.SLOTS; slot++) {
      model.bindInput(slot, "image", image.allocate());
      model.bindOutput(slot, "logits", model.output("logits").allocate());
    }
    System.gc();
    model.start(1);
    show("started twice", () -> model.start(1));
    show("result too early", () -> model.result(1, "logits"));

    CountDownLatch isRunning = new CountDownLatch(100);
    Runnable runForever = () -> {
      while (true) {
        model.run(0);
        isRunning.countDown();
      }
    };
    FutureTask<Void> runs = new FutureTask<>(() -> show("closed while running", runForever), null);
    new Thread(runs).start();
    isRunning.await();
    model.close();
    runs.get();
    show("closed twice", model::close);
    show("wait after close", () -> model.waitFor(1));
    show("bind after close", () -> model.bindInput(0, "image", image.allocate()));
  }
}
