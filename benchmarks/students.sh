#!/usr/bin/env bash
# Trains cpu-best on fold 0, distils three students, and exports two. Run it again to resume.
# Usage: benchmarks/students.sh DATA WORK
set -euo pipefail
data="$(cd "$1" && pwd)"
mkdir -p "$2" && cd "$2"
common=(--fold 0 --threads 1 --input "$data/train.csv")

phrasematch train --config cpu-best --folds-file "$data/folds.csv" "${common[@]}"
phrasematch distill cpu-best --name student --epochs 3 "${common[@]}"
phrasematch distill cpu-best --name fast --epochs 2 --layers 3 "${common[@]}"
phrasematch distill cpu-best --name fastest --epochs 3 --layers 1 "${common[@]}"
phrasematch export fast --int8
phrasematch export fastest --int8
