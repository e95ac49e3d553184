model: model.onnx
calibration: calibration.npz
evaluation: evaluation.npz
timing:
  warmup: 1
  runs: 3
backends:
- ort
gates:
  min_sqnr_db: 45
