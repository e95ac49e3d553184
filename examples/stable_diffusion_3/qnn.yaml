# A diffusers folder as context binaries for the Snapdragon 8 Elite.
model: tiny
calibration: prompts.txt
quantization: {precision: w8a16}
backends: [{backend: qnn, target: sm8750}]
gates: {min_psnr_db: 30}
