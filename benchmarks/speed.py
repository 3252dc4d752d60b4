"""Training and scoring speed of this code and of CrossEncoder, in one run.

With no --config it needs no download and no data: the backbones have DeBERTa-v3-large's and
RoBERTa-large's shapes with random weights, and the pairs are made up in train.csv's proportions.

Each contender is a process, and they take turns, because a shared machine's speed drifts by more
than one timing can bear. Keep the machine idle.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import transformers
from tables import record

from phrasematch.data.contexts import read_titles

CONTENDERS = ["eager", "compiled", "peer"]
RECORDED = {
    "epoch, s": "Seconds an epoch",
    "real tokens, %": "Real tokens, %",
    "share of the matmul rate, %": "Matrix-multiply rate, %",
    "peak memory, MiB": "Peak memory, MiB",
}
LARGE = {
    "hidden_size": 1024,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "intermediate_size": 4096,
}
SHAPES = {
    "deberta-v3-large": {
        **{"model_type": "deberta-v2", "vocab_size": 128_100, "type_vocab_size": 0},
        **{"relative_attention": True, "position_biased_input": False, "position_buckets": 256},
        **{"pos_att_type": ["p2c", "c2p"], "share_att_key": True, "norm_rel_ebd": "layer_norm"},
    },
    "roberta-large": {
        **{"model_type": "roberta", "vocab_size": 50_265, "type_vocab_size": 1},
        **{"max_position_embeddings": 514, "pad_token_id": 1},
    },
}
WORDS = [f"w{number}" for number in range(5000)]
# The official class titles, which a stock CrossEncoder is given, are about this many words long.
TITLE_WORDS = 9


def made_up_pairs(count=36_473):
    """With about 21 targets to a group, and 2.4 tokens to a phrase."""
    rng, rows, titles = random.Random(0), [], read_titles()

    def phrase(words):
        return " ".join(rng.choices(words, k=rng.choices([1, 2, 3, 4], [15, 45, 28, 12])[0]))

    while len(rows) < count:
        anchor, context = phrase(WORDS), rng.choice(sorted(titles))
        near = [*anchor.split() * 8, *rng.sample(WORDS, 40)]
        title = " ".join(rng.choices(WORDS, k=TITLE_WORDS))
        for _ in range(1 + round(rng.gammavariate(2.5, 8.2))):
            rows.append((anchor, phrase(near), context, rng.randrange(5) / 4, title))
    return pd.DataFrame(rows[:count], columns=["anchor", "target", "context", "score", "title"])


def random_backbone(preset, folder, layers):
    titles = " ".join(read_titles().values())
    vocabulary = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *WORDS, *sorted({*titles.split()})]
    numbers = {word: at for at, word in enumerate(vocabulary)}
    # Neither model has a second segment.
    options = {"model_max_length": 512, "model_input_names": ["input_ids", "attention_mask"]}
    transformers.BertTokenizer(vocab=numbers, **options).save_pretrained(folder)
    config = transformers.AutoConfig.for_model(**SHAPES[preset], **LARGE)
    config.num_hidden_layers = layers
    transformers.AutoModel.from_config(config).half().save_pretrained(folder)
    return folder


def measure(preset, backbone, table, arguments):
    stage = [sys.executable, Path(__file__).parent / "contenders/training.py"]
    given = [table, preset, backbone, arguments.device, arguments.precision, str(arguments.seconds)]
    processes = {}
    for name in arguments.only:
        processes[name] = subprocess.Popen(
            [*stage, name, *given],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(name, question):
        print(question, file=processes[name].stdin, flush=True)
        if not (answer := processes[name].stdout.readline()):
            sys.exit(f"{name} stopped.")
        return {"name": name, **json.loads(answer)}

    for name in processes:
        ask(name, "load")
    found = [ask(name, "warm up") for name in processes]
    found += [ask(name, "time") for _ in range(arguments.turns) for name in processes]
    for process in processes.values():
        process.communicate()
    result = pd.DataFrame(found).groupby("name", sort=False).median()
    if "peer" in result.index:
        peer = result.loc["peer"]
        result["epoch against peer"] = peer["epoch, s"] / result["epoch, s"]
        result["scoring against peer"] = result["pairs a second"] / peer["pairs a second"]
    return result.rename(index={"peer": "CrossEncoder"})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("--config", nargs="+", help="presets, on their real weights and on --data")
    parser.add_argument("--backbone", default="", help="a folder with the preset's weights")
    parser.add_argument("--data", type=Path, help="holds train.csv and cpc_titles.csv")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5, help="of training in each turn")
    parser.add_argument("--layers", type=int, default=LARGE["num_hidden_layers"], help="to try it")
    arguments = parser.parse_args()
    if arguments.data:
        pairs = pd.read_csv(arguments.data / "train.csv", dtype=str, keep_default_na=False)
        titles = pd.read_csv(arguments.data / "cpc_titles.csv").set_index("code").title
        pairs["title"] = pairs.context.map(titles)
    else:
        pairs = made_up_pairs()
    for preset in arguments.config or SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            pairs.to_csv(table := Path(folder, "pairs.csv"), index=False)
            backbone = arguments.backbone
            if not arguments.config:
                backbone = random_backbone(preset, folder, arguments.layers)
            result = measure(preset, backbone, table, arguments)
        print(f"\n{preset}\n{result.T.round(2).to_string()}", flush=True)
        rows = result[list(RECORDED)].round().astype(int).rename(columns=RECORDED)
        rows.insert(0, "Code", rows.index)
        rows.insert(0, "Precision", arguments.precision)
        rows.insert(0, "Preset", f"`{preset}`")
        if arguments.layers == LARGE["num_hidden_layers"]:
            record(f"speed-{arguments.device}", rows, keys=3)


if __name__ == "__main__":
    main()
