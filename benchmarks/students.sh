#!/usr/bin/env bash
# Trains cpu-best on fold 0, distils two students, and exports two small models. Run it again to resume.
# Usage: benchmarks/students.sh DATA WORK
set -euo pipefail
data="$(cd "$1" && pwd)"
mkdir -p "$2" && cd "$2"
common=(--fold 0 --threads 1 --input "$data/train.csv")

phrasematch train --config cpu-best --folds-file "$data/folds.csv" "${common[@]}"
phrasematch distill cpu-best --name student --epochs 3 "${common[@]}"
phrasematch distill cpu-best --name fast --epochs 2 --layers 3 "${common[@]}"
phrasematch train --config minilm-l6 --name fastest --head-layer 1 --orders 1 \
    --folds-file "$data/folds.csv" "${common[@]}"
phrasematch export fast --int8
phrasematch export fastest --int8
