#!/bin/bash
# Trains the three members of the stack in docs/results.md: five folds each, two at a time.
# Run it again after an interruption: finished folds are kept and unfinished ones resume.
set -euo pipefail
data=$(realpath "${1:?usage: members.sh DATA WORK}")
mkdir -p "${2:?usage: members.sh DATA WORK}" && cd "$2"

# A competition scores whole groups, so no time is spent on small ones.
members=(
  "--name l6 --config minilm-l6 --epochs 4 --seed 1 --learning-rate 3e-4 --layer-decay 0.9"
  "--name l12 --config minilm-l12 --epochs 4 --seed 2"
  "--name distilroberta --backbone distilbert/distilroberta-base --epochs 2 --seed 3 --learning-rate 1.5e-4 --layer-decay 0.9"
)
for fold in 0 1 2 3 4; do
  for member in "${members[@]}"; do echo "$member --fold $fold"; done
done | xargs -P 2 -L 1 phrasematch train --small-groups 0 --orders 2 --threads 1 \
  --no-wording-clues --no-attention-links \
  --input "$data/train.csv" --folds-file "$data/folds.csv"
