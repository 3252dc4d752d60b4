"""Writes the CPC tree that `--cpc` follows, from a table with the columns code and parent.

python recipes/cpc_tree.py cpc_groups.csv
"""

import lzma
import sys
from collections import defaultdict

import pandas as pd

from phrasematch.search.reading.cpc import TREE


def main(path: str) -> None:
    scheme = pd.read_csv(path, dtype=str, keep_default_na=False)
    groups = {code for code in scheme["code"] if "/" in code}
    children = defaultdict(list)
    for code, parent in zip(scheme["code"], scheme["parent"], strict=True):
        if code in groups:  # the table leaves some main groups without a parent
            children[parent if parent in groups else code[:4]].append(code)

    def entries(parent: str, depth: int) -> list[str]:
        listed = []
        for code in children.get(parent, []):
            listed += [f"{code[4:]}:{depth}", *entries(code, depth + 1)]
        return listed

    subclasses = [code for code in children if len(code) == 4]
    lines = [" ".join([subclass, *entries(subclass, 0)]) for subclass in subclasses]
    TREE.write_bytes(lzma.compress("\n".join(lines).encode()))


if __name__ == "__main__":
    main(sys.argv[1])
