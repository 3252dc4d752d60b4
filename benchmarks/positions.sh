#!/usr/bin/env bash
# Order-free positions in one pass against a release's four orders, on two folds and two seeds.
# Usage: benchmarks/positions.sh DATA WORK RELEASE minilm|deberta
# RELEASE is the folder that 13e3972 is installed in. Run it again to resume.
set -euo pipefail
data="$(cd "$1" && pwd)" release="$(cd "$3" && pwd)" model="$4"
mkdir -p "$2" && cd "$2"
case "$model" in
minilm) flags=(--config minilm-l6) ;;
deberta) flags=(--config cpu-best --head-layer 2 --epochs 2 --learning-rate 2e-4 --orders 4) ;;
esac
flags+=(--input "$data/train.csv" --folds-file "$data/folds.csv" --threads 1)

for seed in 0 1; do
    for fold in 0 1; do
        run=(python -m phrasematch train --fold "$fold" --seed "$seed" "${flags[@]}")
        PYTHONPATH="$release" "${run[@]}" --name "$model-orders-$seed" &
        "${run[@]}" --name "$model-free-$seed"
        wait $!
    done
done
python -m phrasematch compare "$model-orders-0,$model-orders-1" "$model-free-0,$model-free-1"
