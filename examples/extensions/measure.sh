#!/usr/bin/env bash
# Checks and times each example with and without its plugin. It needs a GPU. Arguments go to `mlsysc bench`.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

mlsysc bench "$here/byte_distance.py" --size=2048x2048x64 --sweep native=0,1 --plot=byte_distance.svg "$@"
mlsysc bench "$here/../matmul.mlir" --size=8192 --load="$here/patch_order.py" \
  --insert-after=warp-specialize:patch-order --sweep raster=1,12 --plot=patch_order.svg "$@"
mlsysc bench "$here/../lang/attention.py" --size=2x8x4096x4096 --load="$here/critical_path.py" \
  --replace=pipeline:critical-path --sweep --plot=critical_path.svg "$@"
