"""The presets, with what each was measured to score and to cost."""

import pandas as pd

from phrasematch.config import PRESET_FOLDER, preset_names, read_settings, validated

# A row for each preset and hardware: fold 0 of the competition's data, as in docs/results.md.
MEASUREMENTS = PRESET_FOLDER / "measurements.csv"


def list_presets() -> pd.DataFrame:
    """A row for each preset and each hardware that it was measured on, the best preset first.

    The columns are name, backbone, pearson, minutes, memory_gib and hardware. A figure that is
    unmeasured is NaN.
    """
    rows = []
    for name in preset_names():
        backbone, _ = validated(read_settings(name)).outline()
        rows.append({"name": name, "backbone": backbone})
    table = pd.DataFrame(rows).merge(pd.read_csv(MEASUREMENTS), on="name", how="left")
    best_of_preset = table.groupby("name")["pearson"].transform("max")
    order = best_of_preset.sort_values(ascending=False, kind="stable").index
    return table.loc[order].fillna({"hardware": ""}).reset_index(drop=True)
