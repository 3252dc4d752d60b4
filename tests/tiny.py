"""Small random models of the real classes in hub-shaped folders, and data they can learn."""

import io
import json
import random

import pandas as pd
import sentencepiece
import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer

from phrasematch.data.contexts import read_titles
from phrasematch.data.sources import SAMPLE

FAMILIES = ["bert", "roberta", "mpnet", "electra", "deberta-v1", "deberta-v2", "deberta-v3"]
LAYOUTS = ["packed", "pair", "neighbours"]
# The word that decides a target's score, so that a model can learn it for unseen anchors.
GRADES = {"drill": 0.0, "blade": 0.25, "agent": 0.5, "pad": 0.75, "valve": 1.0}
MARKUP = "<script>document.title = 'ran'</script><img src=x>"

SIZE = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "max_position_embeddings": 130,
}
DEBERTA = {
    "relative_attention": True,
    "position_biased_input": False,
    "pos_att_type": ["p2c", "c2p"],
    "type_vocab_size": 0,
}
DEBERTA_V2 = {
    **DEBERTA,
    "position_buckets": 16,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
}


def pairs(anchors=20):
    chance = random.Random(0)
    names = sorted(set(pd.read_csv(SAMPLE).anchor))[:anchors]
    rows = [
        (anchor, f"{noun} {grade}", context, score)
        for anchor in names
        for context in [chance.choice(["F16", "A61", "H04"])]
        for grade, score in GRADES.items()
        for noun in chance.sample(["fuel", "heat", "flow", "roof"], chance.choice([1, 2]))
    ]
    frame = pd.DataFrame(rows, columns=["anchor", "target", "context", "score"])
    frame.insert(0, "id", [f"{row:04}" for row in range(len(frame))])
    return frame


def build(family, folder):
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    bert_specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    if family == "bert":
        size = word_pieces(folder, bert_specials)
        hf.BertForPreTraining(hf.BertConfig(vocab_size=size, **SIZE)).save_pretrained(folder)
    elif family == "electra":
        config = hf.ElectraConfig(
            vocab_size=word_pieces(folder, bert_specials), embedding_size=16, **SIZE
        )
        save_legacy(hf.ElectraForPreTraining(config), folder)
    elif family == "mpnet":
        size = word_pieces(folder, ["<s>", "<pad>", "</s>", "<unk>", "[UNK]", "<mask>"])
        hf.MPNetModel(hf.MPNetConfig(vocab_size=size, **SIZE)).save_pretrained(folder)
    elif family == "roberta":
        size = byte_pairs(folder, ["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
        config = hf.RobertaConfig(vocab_size=size, type_vocab_size=1, **SIZE)
        hf.RobertaForMaskedLM(config).save_pretrained(folder)
    elif family == "deberta-v1":
        config = hf.DebertaConfig(vocab_size=byte_pairs(folder, bert_specials), **SIZE, **DEBERTA)
        save_legacy(hf.DebertaForMaskedLM(config), folder)
    else:
        convolution = {"conv_kernel_size": 3, "conv_act": "gelu"} if family == "deberta-v2" else {}
        size = sentence_pieces(folder) + 100  # DeBERTa's table has spare rows
        config = hf.DebertaV2Config(vocab_size=size, **SIZE, **DEBERTA_V2, **convolution)
        model = hf.DebertaV2ForMaskedLM(config)
        save_legacy(model.half() if family == "deberta-v3" else model, folder)
    return folder


def corpus():
    sample = pd.read_csv(SAMPLE)
    return [*sample.anchor, *sample.target, *read_titles().values()]


def save_legacy(model, folder):
    model.config.architectures, model.config.dtype = [type(model).__name__], model.dtype
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")


def word_pieces(folder, specials):
    words = sorted({word for text in corpus() for word in text.split() if word.isalpha()})
    letters = "abcdefghijklmnopqrstuvwxyz0123456789-,<>/[]"
    vocabulary = dict.fromkeys([*specials, *letters, *(f"##{c}" for c in letters), *words])
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    return len(vocabulary)


def byte_pairs(folder, specials):
    tokenizer = ByteLevelBPETokenizer(add_prefix_space=True)
    tokenizer.train_from_iterator(corpus(), 900, special_tokens=specials, show_progress=False)
    tokenizer.save_model(str(folder))
    return tokenizer.get_vocab_size()


def sentence_pieces(folder):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()),
        model_writer=model,
        vocab_size=500,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
        **{"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3},
        **{"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"},
    )
    (folder / "spm.model").write_bytes(model.getvalue())
    settings = {"do_lower_case": False, "vocab_type": "spm"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return 500
