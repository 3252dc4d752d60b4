"""Counts in how many patent abstracts each stem occurs, for the weights of a chart's words.

    python recipes/word_counts.py abstracts.csv

The shipped counts are of 19,971 US abstracts from all fields.
"""

import sys
from collections import Counter

import pandas as pd

from phrasematch.search.language.matches import stems
from phrasematch.search.language.weights import COUNTS, RAREST, TOTAL


def main() -> None:
    abstracts = pd.read_csv(sys.argv[1])["abstract"].dropna()
    counts = Counter(stem for abstract in abstracts for stem in set(stems(abstract.lower())))
    common = [stem for stem in counts if stem.isalpha() and counts[stem] > RAREST * len(abstracts)]
    lines = [f"{stem} {round(counts[stem] * TOTAL / len(abstracts))}\n" for stem in sorted(common)]
    COUNTS.write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    main()
