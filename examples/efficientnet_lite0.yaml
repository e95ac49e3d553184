# EfficientNet-Lite0 on ImageNet. Put the model, two folders of images and the labels beside this.
model: models/efficientnet_lite0.onnx
calibration: imagenet/calibration
evaluation: {path: imagenet/evaluation, labels: imagenet/labels.csv}
preprocess:
  - resize: {short_side: 256, interpolation: bicubic}
  - center_crop: 224
  - normalize: {mean: [127, 127, 127], std: [128, 128, 128]}
backends:
  - ort
  - {backend: qnn, target: sm8650}
  - {backend: snpe, target: sm8550}
  - {backend: ascend, target: Ascend310P3}
  - litert
  - {backend: ethosu, target: ethos-u55-256}
  - {backend: rknn, target: rk3588}
