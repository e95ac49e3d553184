import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.util.List;
import npucore.Model;
import npucore.Options;
import npucore.Tensor;

/** Usage: RunSamples MODEL PROVIDERS OUT INPUT... It keeps both slots in flight, as an app would. */
public class RunSamples {
  public static void main(String[] arguments) throws Exception {
    try (Model model = Model.open(arguments[0], new Options().providerFolder(arguments[1]))) {
      List<Tensor> inputs = model.getInputs();
      List<Tensor> outputs = model.getOutputs();
      ByteBuffer[][] taken = new ByteBuffer[Model.SLOTS][inputs.size()];
      ByteBuffer[][] given = new ByteBuffer[Model.SLOTS][outputs.size()];
      FileChannel[] sources = new FileChannel[inputs.size()];
      FileChannel[] sinks = new FileChannel[outputs.size()];
      for (int index = 0; index < inputs.size(); index++) {
        sources[index] = new FileInputStream(arguments[3 + index]).getChannel();
        for (int slot = 0; slot < Model.SLOTS; slot++) {
          taken[slot][index] = inputs.get(index).allocate();
          model.bindInput(slot, inputs.get(index).name, taken[slot][index]);
        }
      }
      for (int index = 0; index < outputs.size(); index++) {
        Tensor output = outputs.get(index);
        sinks[index] = new FileOutputStream(arguments[2] + "/" + index + ".raw").getChannel();
        for (int slot = 0; slot < Model.SLOTS; slot++) {
          given[slot][index] = output.bytes > 0 ? output.allocate() : Tensor.allocate(1 << 16);
          model.bindOutput(slot, output.name, given[slot][index]);
        }
      }
      long count = sources[0].size() / inputs.get(0).bytes;
      for (int sample = 0; sample <= count; sample++) {
        int slot = sample % Model.SLOTS;
        if (sample < count) {
          for (int index = 0; index < inputs.size(); index++) {
            taken[slot][index].clear();
            sources[index].read(taken[slot][index]);
          }
          model.start(slot);
        }
        if (sample > 0) {
          int earlier = 1 - slot;
          model.waitFor(earlier);
          for (int index = 0; index < outputs.size(); index++) {
            ByteBuffer buffer = given[earlier][index];
            buffer.clear().limit(model.result(earlier, outputs.get(index).name).bytes);
            sinks[index].write(buffer);
          }
        }
      }
    }
  }
}
