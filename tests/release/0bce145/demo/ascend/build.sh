#!/bin/sh
# Makes model.om. First source the CANN toolkit's set_env.sh.
set -eu
cd "$(dirname "$0")"
atc --model=deploy.onnx --framework=5 --output=model --precision_mode_v2=fp16 --soc_version=Ascend310P3
