#!/usr/bin/env bash
# Trains a preset with fold 0 held out, and gives its scores. Run it again to resume.
# Usage: benchmarks/scores.sh DATA WORK PRESET [train's flags]
# DATA holds train.csv, folds.csv and validation.csv. RUN names the run, if not the preset.
set -euo pipefail
data="$(cd "$1" && pwd)"
mkdir -p "$2" && cd "$2"
preset="$3" run="${RUN:-$3}"
shift 3

phrasematch train --fold 0 --config "$preset" --name "$run" \
    --input "$data/train.csv" --folds-file "$data/folds.csv" "$@"
held_out="oof/$run/fold0.csv"
python - "$held_out" "$run-no-context.csv" <<'PYTHON'
import sys
from phrasematch import read_pairs
read_pairs(sys.argv[1], labelled=True).drop(columns="context").to_csv(sys.argv[2], index=False)
PYTHON

score() {
    echo "== $1"
    phrasematch evaluate "$run" --input "${@:2}"
}
score "fold 0, independent" "$held_out" --independent
score "validation.csv" "$data/validation.csv"
score "fold 0, independent, no context" "$run-no-context.csv" --independent
score "fold 0, no context" "$run-no-context.csv"
