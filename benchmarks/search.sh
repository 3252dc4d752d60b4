#!/usr/bin/env bash
# Searches around plain.toml on fold 0, and confirms the winner. Run it again to resume.
# Usage: benchmarks/search.sh DATA WORK [tune's flags]
# DATA holds train.csv and folds.csv.
set -euo pipefail
here="$(cd "$(dirname "$0")" && pwd)"
data="$(cd "$1" && pwd)"
mkdir -p "$2" && cd "$2"
shift 2

phrasematch tune --trials 20 --config "$here/plain.toml" --workers 2 --confirm 1 --seeds 2 \
    --input "$data/train.csv" --folds-file "$data/folds.csv" "$@"
phrasematch report plain
