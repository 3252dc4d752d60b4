#!/usr/bin/env bash
# One running order, and order-free positions, against a release's four orders, on two folds and
# two seeds.
# Usage: benchmarks/positions.sh DATA WORK RELEASE minilm|deberta
# RELEASE is the folder that 13e3972 is installed in. Run it again to resume.
set -euo pipefail
data="$(cd "$1" && pwd)" release="$(cd "$3" && pwd)" model="$4"
here="$(cd "$(dirname "$0")" && pwd)"
mkdir -p "$2" && cd "$2"
flags=(--config minilm-l6 --input "$data/train.csv")
if [ "$model" = deberta ]; then # cut down: two layers, one epoch, and half of the anchors
    half="$(PYTHONPATH="$here:${PYTHONPATH:-}" python -c "
import pathlib, resumable, sys
print(resumable.part_of_anchors(pathlib.Path(sys.argv[1]), 0.5, pathlib.Path()))" "$data/train.csv")"
    flags=(--config cpu-best --head-layer 2 --epochs 1 --learning-rate 2e-4 --input "$half")
fi
flags+=(--folds-file "$data/folds.csv" --threads 1)

for seed in 0 1; do
    for fold in 0 1; do
        run=(python -m phrasematch train --fold "$fold" --seed "$seed" "${flags[@]}")
        PYTHONPATH="$release" "${run[@]}" --orders 4 --name "$model-orders-$seed"
        "${run[@]}" --name "$model-one-$seed"
        "${run[@]}" --order-free --name "$model-free-$seed"
    done
done
for kind in one free; do
    python -m phrasematch compare "$model-orders-0,$model-orders-1" "$model-$kind-0,$model-$kind-1"
done
