"""Trains the peer, sentence-transformers' CrossEncoder, and records its Pearson on fold 0."""

import argparse
import random
import tempfile
from pathlib import Path

import pandas as pd
import torch
from datasets import Dataset
from sentence_transformers import CrossEncoder
from sentence_transformers.cross_encoder import CrossEncoderTrainer, CrossEncoderTrainingArguments
from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss
from tables import record

from phrasematch.data.contexts import DESCRIPTIONS

BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 32


class SortedBatches:
    """Batches of rows with equal token counts, in a new order each epoch."""

    def __init__(self, lengths):
        self.lengths, self.random = lengths, random.Random(0)
        self.batch_size, self.drop_last = BATCH, False

    def __len__(self):
        return -(-len(self.lengths) // BATCH)

    def __iter__(self):
        rows = sorted(
            range(len(self.lengths)), key=lambda i: (self.lengths[i], self.random.random())
        )
        batches = [rows[i : i + BATCH] for i in range(0, len(rows), BATCH)]
        self.random.shuffle(batches)
        return iter(batches)


def first_texts(rows, titles_file):
    titles = pd.read_csv(titles_file, sep="\t" if titles_file.suffix == ".tsv" else ",")
    return rows.anchor + " [SEP] " + rows.context.map(titles.set_index("code").title)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--fair", action="store_true", help="sorted batches and short contexts")
    args = parser.parse_args()
    torch.manual_seed(0)

    rows = pd.read_csv(args.data / "train.csv", keep_default_na=False, dtype={"id": str})
    rows = rows.merge(pd.read_csv(args.data / "folds.csv"), on="anchor")
    rows["first"] = first_texts(rows, DESCRIPTIONS if args.fair else args.data / "cpc_titles.csv")
    train, held_out = rows[rows.fold != 0], rows[rows.fold == 0]
    first, second = list(train["first"]), list(train.target)

    model = CrossEncoder(BACKBONE, num_labels=1, device="cpu")
    lengths = [len(ids) for ids in model.tokenizer(first, second)["input_ids"]] if args.fair else []

    class Trainer(CrossEncoderTrainer):
        def get_batch_sampler(self, *given, **named):
            if args.fair:
                return SortedBatches(lengths)
            return super().get_batch_sampler(*given, **named)

    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            model=model,
            args=CrossEncoderTrainingArguments(
                output_dir=folder,
                num_train_epochs=3,
                per_device_train_batch_size=BATCH,
                learning_rate=1e-4,
                warmup_steps=0.1,
                save_strategy="no",
                report_to="none",
                use_cpu=True,
                seed=0,
            ),
            train_dataset=Dataset.from_dict(
                {"first": first, "second": second, "label": list(train.score)}
            ),
            loss=BinaryCrossEntropyLoss(model),
        )
        trainer.train()

    pairs = list(zip(held_out["first"], held_out.target, strict=True))
    scores = model.predict(pairs, batch_size=BATCH, show_progress_bar=False)
    pearson = held_out.score.corr(pd.Series(scores, index=held_out.index))
    name = f"CrossEncoder, {'fair' if args.fair else 'stock'}"
    record("peer", [{"Model": name, "Pearson on fold 0": f"{pearson:.4f}"}])


if __name__ == "__main__":
    main()
