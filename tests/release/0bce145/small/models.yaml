models:
  quantized:
    model: model.onnx
    calibration: calibration.npz
    backend: ort
  float: model.onnx
