"""From the raw data to a kernel bundle on a GPU. Unmeasured: it has not run on its real weights."""

from steps import follow

# AWP was the winners' largest gain after showing the group. A competition scores whole groups.
LARGE = {"awp": 0.002, "ema": 0.995, "small_groups": 0, "orders": 2}
PRESETS = ["deberta-v3-large", "electra-large", "roberta-large", "bert-for-patents"]
MEMBERS = {name: {"config": name, "seed": seed, **LARGE} for seed, name in enumerate(PRESETS)}

if __name__ == "__main__":
    follow("gpu-stack", MEMBERS, folds=["all", "full"])
