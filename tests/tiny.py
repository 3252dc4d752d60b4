"""Small random models of the real classes in hub-shaped folders, and data they can learn."""

import functools
import io
import json
import random

import pandas as pd
import pytest
import sentencepiece
import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer

from phrasematch.data.contexts import read_titles
from phrasematch.data.sources import SAMPLE

BERT_LIKE = ["bert", "roberta", "mpnet", "electra", "deberta-v1", "deberta-v2", "deberta-v3"]
DECODERS, ENCODER_DECODERS = ["gpt2", "llama"], ["bart", "t5", "pegasus"]
ENCODERS = [*BERT_LIKE, "ernie", "xlm-roberta", "distilbert", "albert", "modernbert", "xlnet"]
# No entry describes GPT-NeoX, so it stands for a family whose layers must be found.
FAMILIES = [*ENCODERS, *DECODERS, *ENCODER_DECODERS, "gpt_neox"]
LINKED = [family for family in FAMILIES if family not in ("xlnet", "gpt_neox")]
OWN_ENCODER = ["bert", "roberta", "xlm-roberta", "electra", "ernie", "deberta-v2", "deberta-v3"]
LAYOUTS = ["packed", "pair", "neighbours"]
# The word that decides a target's score, so that a model can learn it for unseen anchors.
GRADES = {"drill": 0.0, "blade": 0.25, "agent": 0.5, "pad": 0.75, "valve": 1.0}
MARKUP = "<script>document.title = 'ran'</script><img src=x>"

BERT_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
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


def sweep(cases, *quick):
    """For `parametrize`: all but the `quick` cases run only with `pytest -m sweep`."""
    assert all(case in cases for case in quick)
    values = [case if isinstance(case, tuple) else (case,) for case in cases]
    return [
        pytest.param(*value, marks=() if case in quick else pytest.mark.sweep)
        for case, value in zip(cases, values, strict=True)
    ]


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
    if family == "bert":
        size = word_pieces(folder, BERT_SPECIALS)
        hf.BertForPreTraining(hf.BertConfig(vocab_size=size, **SIZE)).save_pretrained(folder)
    elif family == "electra":
        config = hf.ElectraConfig(
            vocab_size=word_pieces(folder, BERT_SPECIALS), embedding_size=16, **SIZE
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
        config = hf.DebertaConfig(vocab_size=byte_pairs(folder, BERT_SPECIALS), **SIZE, **DEBERTA)
        save_legacy(hf.DebertaForMaskedLM(config), folder)
    elif family in OTHERS:
        vocabulary, model, config, settings = OTHERS[family]
        size = vocabulary(folder)
        getattr(hf, model)(getattr(hf, config)(vocab_size=size, **settings)).save_pretrained(folder)
    else:
        convolution = {"conv_kernel_size": 3, "conv_act": "gelu"} if family == "deberta-v2" else {}
        size = sentence_pieces(folder) + 100  # DeBERTa's table has spare rows
        config = hf.DebertaV2Config(vocab_size=size, **SIZE, **DEBERTA_V2, **convolution)
        model = hf.DebertaV2ForMaskedLM(config)
        save_legacy(model.half() if family == "deberta-v3" else model, folder)
    return folder


@functools.cache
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
    pieces = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    settings = {"do_lower_case": False, "vocab_type": "spm"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return train_pieces(folder / "spm.model", pieces)


def train_pieces(file, specials, **options):
    """`specials` are numbered in their order."""
    model, numbers = io.BytesIO(), {name: number for number, name in enumerate(specials)}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()),
        model_writer=model,
        vocab_size=500,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
        **{f"{name}_id": numbers.get(name, -1) for name in ("pad", "bos", "eos", "unk")},
        **{f"{name}_piece": piece for name, piece in specials.items()},
        **options,
    )
    file.write_bytes(model.getvalue())
    return 500


def pieces(file, order, spare=0, **options):
    names = {"pad": "<pad>", "bos": "<s>", "eos": "</s>", "unk": "<unk>"}
    specials = {name: names[name] for name in order.split()}
    return lambda folder: train_pieces(folder / file, specials, **options) + spare


def modernbert_pieces(folder):
    size = byte_pairs(folder, BERT_SPECIALS)
    tokenizer = ByteLevelBPETokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"))
    tokenizer.save(str(folder / "tokenizer.json"))
    specials = {f"{token[1:-1].lower()}_token": token for token in BERT_SPECIALS}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **specials}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return size


def word_vectors(width=16):
    words = sorted({word for text in corpus() for word in text.split() if word.isalpha()})
    chance = random.Random(0)
    return {word: [round(chance.gauss(0, 0.4), 4) for _ in range(width)] for word in words}


BERT_WORDS = functools.partial(word_pieces, specials=BERT_SPECIALS)
GPT_PAIRS = functools.partial(byte_pairs, specials=["<|endoftext|>", "<|padding|>"])
TWO_SIDED = {
    "d_model": 32,
    "max_position_embeddings": 130,
    **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 64 for side in ("encoder", "decoder")},
}
ONE_TOKEN = {"bos_token_id": 0, "eos_token_id": 0}
OTHERS = {
    "ernie": (BERT_WORDS, "ErnieForMaskedLM", "ErnieConfig", {**SIZE, "use_task_id": True}),
    "distilbert": (
        BERT_WORDS,
        "DistilBertForMaskedLM",
        "DistilBertConfig",
        {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 64, "max_position_embeddings": 130},
    ),
    "xlm-roberta": (
        pieces("sentencepiece.bpe.model", "unk bos eos", spare=2),
        "XLMRobertaForMaskedLM",
        "XLMRobertaConfig",
        {**SIZE, "type_vocab_size": 1},
    ),
    "albert": (
        pieces("spiece.model", "pad unk", control_symbols=["[CLS]", "[SEP]", "[MASK]"]),
        "AlbertForMaskedLM",
        "AlbertConfig",
        {**SIZE, "embedding_size": 16},
    ),
    "modernbert": (
        modernbert_pieces,
        "ModernBertForMaskedLM",
        "ModernBertConfig",
        {**SIZE, **ONE_TOKEN, "local_attention": 8, "pad_token_id": 0}
        | {"cls_token_id": 2, "sep_token_id": 3},
    ),
    "xlnet": (
        pieces("spiece.model", "unk bos eos", 4, control_symbols=["<cls>", "<sep>", "<pad>"]),
        "XLNetLMHeadModel",
        "XLNetConfig",
        {"d_model": 32, "n_layer": 2, "n_head": 2, "d_inner": 64},
    ),
    "gpt2": (
        GPT_PAIRS,
        "GPT2LMHeadModel",
        "GPT2Config",
        {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 130, **ONE_TOKEN},
    ),
    "llama": (
        pieces("tokenizer.model", "unk bos eos", model_type="bpe"),
        "LlamaForCausalLM",
        "LlamaConfig",
        {**SIZE, "num_key_value_heads": 1},
    ),
    "gpt_neox": (GPT_PAIRS, "GPTNeoXForCausalLM", "GPTNeoXConfig", {**SIZE, **ONE_TOKEN}),
    "bart": (
        functools.partial(byte_pairs, specials=["<s>", "<pad>", "</s>", "<unk>", "<mask>"]),
        "BartForConditionalGeneration",
        "BartConfig",
        TWO_SIDED,
    ),
    "t5": (
        pieces("spiece.model", "pad eos unk", spare=100),
        "T5ForConditionalGeneration",
        "T5Config",
        {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2},
    ),
    "pegasus": (
        pieces("spiece.model", "pad eos unk", spare=103),
        "PegasusForConditionalGeneration",
        "PegasusConfig",
        {**TWO_SIDED, "scale_embedding": True, "init_std": 0.1},
    ),
}
