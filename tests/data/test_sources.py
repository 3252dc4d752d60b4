import zipfile
from pathlib import Path

import pandas as pd
import pytest

from phrasematch import PhraseMatchError
from phrasematch.data.sources import COMPETITION, SAMPLE, locate, locate_training


def test_with_no_data_the_sample_trains_and_says_so(caplog):
    assert locate_training(None).path == SAMPLE
    assert "SAMPLE" in caplog.text and "phrasematch download" in caplog.text
    sample = pd.read_csv(SAMPLE)
    assert (
        sample.anchor.nunique() >= 50 and len(sample.drop_duplicates(["anchor", "target"])) >= 600
    )
    assert set(sample.labels) == {"model-labelled"}


@pytest.mark.parametrize(
    "name", ["train.csv", "Train.XLSX", "train.csv.zip", f"{COMPETITION}/train.csv"]
)
def test_real_data_is_found_under_its_usual_names(name):
    path = Path("input", name)
    path.parent.mkdir(parents=True)
    path.touch()
    Path("input/train_rated.csv").touch()
    assert locate_training(None).path == path


def test_other_tables_are_pointed_out_unless_they_are_for_testing(caplog):
    Path("input").mkdir()
    for name in ("mine.csv", "test.csv", "validation.csv"):
        Path("input", name).touch()
    assert locate_training(None).path == SAMPLE
    assert "To train on 'mine.csv' instead" in caplog.text


def test_a_zip_is_found_by_what_it_holds():
    Path("input").mkdir()
    for name, members in {"archive": ["train.csv", "test.csv"], "cpc": ["titles.csv"]}.items():
        with zipfile.ZipFile(f"input/{name}.zip", "w") as archive:
            for member in members:
                archive.writestr(member, "")
    assert locate_training(None).path == locate(None, "test").path == Path("input/archive.zip")


def test_a_named_folder_never_falls_back_to_the_sample():
    Path("mine").mkdir()
    with pytest.raises(PhraseMatchError, match="there is no mine"):
        locate_training("mine")
