import java.io.FileOutputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Paths;
import npucore.Model;
import npucore.Options;
import npucore.Tensor;

/** Usage: RunFrame MODEL LUMA CHROMA HEIGHT WIDTH STRIDE OUT. It writes the first output. */
public class RunFrame {
  static ByteBuffer read(String path) throws Exception {
    byte[] content = Files.readAllBytes(Paths.get(path));
    return Tensor.allocate(content.length).put(content);
  }

  public static void main(String[] words) throws Exception {
    int height = Integer.parseInt(words[3]);
    int width = Integer.parseInt(words[4]);
    int stride = Integer.parseInt(words[5]);
    try (Model model = Model.open(words[0], new Options());
        FileOutputStream sink = new FileOutputStream(words[6])) {
      try {
        model.bindFrame(0, read(words[1]), height, width, stride);
      } catch (IllegalArgumentException error) {
        System.out.println(error.getMessage());
      }
      model.bindFrame(0, read(words[1]), height, width, stride, read(words[2]), stride);
      System.gc();
      Tensor output = model.getOutputs().get(0);
      ByteBuffer result = output.allocate();
      model.bindOutput(0, output.name, result);
      model.run(0);
      sink.getChannel().write(result);
    }
  }
}
