"""Members without a transformer to train."""

import gzip
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tiny
from gensim.models import FastText, KeyedVectors
from gensim.models.fasttext import save_facebook_model

from phrasematch import Matcher, PhraseMatchError, list_runs, read_oof
from phrasematch.cli.main import main
from phrasematch.config import Config
from phrasematch.data.groups import Group
from phrasematch.data.word_vectors import read_word_vectors
from phrasematch.kaggle import kernel
from phrasematch.model.scorer import Scorer
from phrasematch.stacking.ensemble import Ensemble
from phrasematch.store import catalogue

VECTORS = tiny.word_vectors()
GLOVE = "".join(f"{word} {' '.join(map(str, vector))}\n" for word, vector in VECTORS.items())
MEMBERS = ["lexical", "frozen", "averaged", "bilstm"]


@pytest.fixture(scope="module")
def members_folder(backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("members")
    (folder / "input").mkdir()
    pairs = tiny.pairs(40)
    pairs.loc[pairs.score > 0.5, "target"] = pairs.anchor + " " + pairs.target  # for the wording
    pairs.to_csv(folder / "input/train.csv", index=False)
    (folder / "glove.txt").write_text(GLOVE)
    shutil.copytree(backbone(), folder / "bert")
    vectors = "--backbone glove.txt --epochs 4 --batch-tokens 96 --head-learning-rate 5e-3"
    flags = ["--config lexical", "--member frozen --backbone bert", vectors, f"{vectors} --bilstm"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, options in zip(MEMBERS, flags, strict=True):
            assert (
                main(f"train --fold all --folds 2 --device cpu --name {name} {options}".split())
                == 0
            )
    (folder / "glove.txt").unlink()
    shutil.rmtree(folder / "bert")
    return folder


@pytest.fixture
def members(members_folder):
    shutil.copytree(members_folder, ".", dirs_exist_ok=True)


@pytest.mark.slow
def test_each_learns_and_predicts_what_its_out_of_fold_file_holds(members):
    assert list_runs().set_index("name").backbone["lexical"] == "no backbone"
    for name in MEMBERS:
        oof = read_oof(name)
        assert oof.score.corr(oof.prediction) > 0.6, name
        shutil.rmtree(f"models/{name}/fold1")
        matcher, rows = Matcher.load(name, device="cpu"), oof[oof.fold == 0][::-1]
        np.testing.assert_allclose(matcher.predict(rows), rows.prediction, atol=1e-5)
        alone = matcher.predict(rows, independent=True)
        np.testing.assert_allclose(matcher.predict(rows[:1]), alone[:1], atol=1e-5)
        assert matcher.predict(rows[:0]).empty


@pytest.mark.slow
def test_they_stack_ship_and_teach_but_are_not_exported(members, cli, backbone):
    cli("stack", "--blender", "mean")
    assert len(list(Path("models/stack/members").iterdir())) == len(MEMBERS)
    kernel._copy_models(Ensemble(catalogue.find("stack")), Path("packed"), half=False)
    packed, original = (Matcher.load(name).predict(tiny.pairs(2)) for name in ("./packed", "stack"))
    np.testing.assert_allclose(packed, original, atol=1e-6)
    cli("report")
    teach = ["distill", "lexical", "--fold", 0, "--epochs", 1, "--made-pairs", 0.2]
    cut = ["distill", "lexical", "--fold", 0, "--student", "pruned", "--name", "cut"]
    cli(*teach, "--backbone", backbone())
    assert "no layers" in cli(*cut, ok=False).err
    for name in ("lexical", "bilstm"):
        assert "cannot be exported" in cli("export", name, ok=False).err


@pytest.mark.slow
def test_a_lost_out_of_fold_file_is_made_again_and_changed_trees_are_refused(members, cli):
    before = Path("oof/lexical/fold0.csv").read_text()
    Path("oof/lexical/fold0.csv").unlink()
    cli("train", "--fold", "0", "--folds", "2", "--member", "lexical")
    assert Path("oof/lexical/fold0.csv").read_text() == before
    file = Path("models/lexical/fold0/forest.json")
    file.write_text(file.read_text().replace('"intercept": ', '"intercept": 9, "was": '))
    with pytest.raises(PhraseMatchError, match="cut short or edited"):
        Matcher.load("lexical")


def test_settings_that_trees_would_ignore_are_refused(cli):
    assert (
        "no use for epochs"
        in cli("train", "--fold", "0", "--config", "lexical", "--epochs", "3", ok=False).err
    )
    assert "Train lexical as" in cli("tune", "--trials", "1", "--config", "lexical", ok=False).err


def word2vec(path):
    vectors = KeyedVectors(16)
    vectors.add_vectors(list(VECTORS), list(VECTORS.values()))
    vectors.save_word2vec_format(str(path), binary=True)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("glove.txt", lambda path: path.write_text(GLOVE + ". . . " + "1 " * 16)),
        ("fasttext.vec", lambda path: path.write_text(f"9 16\n{GLOVE}".replace("\n", " \r\n\n"))),
        ("capitals.txt", lambda path: path.write_text(GLOVE.upper() + GLOVE, encoding="utf-16")),
        ("tabs.txt.gz", lambda p: p.write_bytes(gzip.compress(GLOVE.replace(" ", "\t").encode()))),
        ("word2vec.bin", word2vec),
        ("word2vec.bin.gz", word2vec),
    ],
)
def test_every_format_gives_the_same_vectors(name, write):
    write(Path(name))
    words, table = read_word_vectors(Path(name))
    assert words == list(VECTORS)
    np.testing.assert_allclose(table, list(VECTORS.values()), atol=1e-6)


def without_magic(content):
    """The earlier format also lacks the size of the pruned index, and the quantisation flags."""
    vocabulary = 8 + 56 + 20 + 8
    matrix = vocabulary + sum(len(word.encode()) + 1 + 9 for word in VECTORS)
    output = matrix + 1 + 16 + (len(VECTORS) + 50) * 8 * 4
    spans = [(8, vocabulary - 8), (vocabulary, matrix), (matrix + 1, output), (output + 1, None)]
    return b"".join(content[start:end] for start, end in spans)


@pytest.mark.parametrize("rewritten", [bytes, without_magic])
def test_a_binary_fasttext_model_is_read(rewritten):
    model = FastText([list(VECTORS)], vector_size=8, min_count=1, bucket=50, workers=1, epochs=1)
    save_facebook_model(model, "fasttext.bin")
    Path("fasttext.bin").write_bytes(rewritten(Path("fasttext.bin").read_bytes()))
    words, table = read_word_vectors(Path("fasttext.bin"))
    np.testing.assert_allclose(table[words.index("valve")], model.wv["valve"], atol=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"pump 1 2 3\nvalve 1 2\n", "line 2: this is not a word and 3 numbers"),
        (b"pump 1 2 3\nvalve 1 nan 3\n", "line 2"),
        (b"", "holds no word vectors"),
        (b"\x80\x04\x95\x00\x00 a pickle", "no known format"),
        (b"5 3\npump \x00\x00\x80\x3f", "cannot be read"),
    ],
)
def test_a_bad_file_of_vectors_names_the_cause(content, message):
    Path("vectors").write_bytes(content)
    with pytest.raises(PhraseMatchError, match=message):
        read_word_vectors(Path("vectors"))


def test_an_unknown_word_is_read_by_its_known_beginning():
    Path("glove.txt").write_text(GLOVE)
    tokenizer = Scorer.pretrained(Config(backbone="glove.txt", attention_links=False)).tokenizer
    [group] = tokenizer([Group("valve", "", ["valveing", "qxz", "日本"], 0)])
    pieces = [list(map(tokenizer.backend.id_to_token, ids[:-1])) for ids in group.targets]
    assert pieces == [["valve", "##ing"], ["q", "##x", "##z"], ["[UNK]"]]


def test_of_glove_s_zip_the_widest_vectors_are_read():
    with zipfile.ZipFile("glove.6B.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for width in (4, 16, 8):
            lines = (f"{word} {' '.join(map(str, row[:width]))}\n" for word, row in VECTORS.items())
            archive.writestr(f"glove.6B.{width}d.txt", "".join(lines))
    words, table = read_word_vectors(Path("glove.6B.zip"))
    assert words == list(VECTORS) and table.shape[1] == 16
