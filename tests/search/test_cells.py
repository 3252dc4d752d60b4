"""A chart's cells, with the real models."""

import pandas as pd
import pytest

from phrasematch.config import validated
from phrasematch.search.charts.cells import ChartedDocument, Judges, chart_cells, quoted
from phrasematch.search.charts.choosing import answered_count, best_documents, best_pair
from phrasematch.search.index.retriever import Retriever
from phrasematch.search.language.claims import read_claim
from phrasematch.search.reading.documents import Paragraph
from phrasematch.search.scoring import lazy_scorer

CONFLICTS = (
    "1. A method comprising: applying a bandpass filter (BPF) to a dataset; "
    "and generating a double-strand break."
)
CHEMISTRY = "1. A solvent comprising: 1,2-dichloroethane; and (S)-limonene."


@pytest.fixture(scope="module")
def judges(downloads):
    scorer = lazy_scorer(None, True, validated({"threads": 1}))
    return Judges(Retriever.stock().whole, scorer, threads=1)


@pytest.fixture
def chart(judges):
    def cells(claim, *texts, title="Untitled", number=None):
        """Against one document, whose paragraphs are the texts."""
        paragraphs = [Paragraph("title", title, "Title")]
        for position, text in enumerate(texts, 1):
            paragraphs.append(Paragraph("description", text, f"[{position:04}]"))
        document = ChartedDocument({"id": "XX1"}, paragraphs)
        return chart_cells(read_claim(claim, number).elements, [document], judges)

    return cells


@pytest.fixture
def cell(chart):
    return lambda claim, *texts, **options: chart(claim, *texts, **options).iloc[-1]


def marked(passage, kind):
    return [passage["text"][start:end] for start, end in passage[kind]]


@pytest.mark.parametrize(
    "text",
    [
        "A dosing pump has a check valve and a piston.",
        "A hand pump has a check valve at the foot of the cylinder.",
        "An air pump has a check valve in the hose.",
        "A fuel pump draws fuel through a check valve.",
        "An infusion pump has a check valve and an indicator lamp.",
    ],
)
def test_half_an_element_is_partly_answered_and_the_rest_is_named(cell, text):
    found = cell("1. A pump comprising: a check valve at the inlet.", text)
    assert (found.status, found.missing, found.sentence) == ("partly", "inlet", text)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("A check valve sits at the inlet.", "same words"),
        ("A check valve sits at the intake.", "other words"),
        ("The pump has a check valve.", "partly"),
        ("A check valve sits at the outlet.", "conflict"),
        ("The weather was fine.", "none"),
    ],
)
def test_each_status(cell, text, status):
    assert cell("1. A pump comprising: a check valve at the inlet.", text).status == status


def test_the_very_words_come_before_a_neighbour(chart):
    second = "The filters 218 are implemented as bandpass filters."
    cells = chart(CONFLICTS, f"The signal is passed through a low-pass filter (LPF) 115. {second}")
    assert cells.sentence[cells.element.str.contains("bandpass")].item() == second


def test_the_opposite_is_a_conflict(cell):
    found = cell(CONFLICTS, "The enzyme generates a single-stranded break in a target sequence.")
    assert found.status == "conflict"
    assert found.conflict == "single-stranded break, not double-strand break"


def test_a_sentence_about_something_else_is_no_conflict(chart):
    text = "A non-return valve comprising: a housing with an inlet and an outlet."
    assert chart("1. A pump comprising: a lamp.", text).status.tolist() == ["none", "none"]


def test_one_shared_verb_is_not_a_part_of_an_element(cell):
    claim = "1. A method comprising: capturing a digital image with a camera."
    assert cell(claim, "The network labels the captured speech.").status == "none"


def test_a_paraphrase_answers_in_other_words(cell):
    found = cell(CONFLICTS, "The enzyme cleaves both strands of the target DNA.")
    assert found.status == "other words"


def test_locants_must_agree(chart):
    other = "The resin is dissolved in 1,1-dichloroethane with (R)-limonene and Fe(III) chloride."
    assert chart(CHEMISTRY, other).status[1:].tolist() == ["conflict", "conflict"]
    same = "The resin is dissolved in N,N-dimethylformamide and mixed with 1,2-dichloroethane."
    assert chart(CHEMISTRY, same).status[1:].tolist() == ["same words", "none"]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("The steel wall has a thickness of 3 mm.", "same words"),
        ("The steel wall has a thickness of 9 mm.", "conflict"),
        ("The steel wall has a great thickness.", "partly"),
        ("The tank has no steel wall with a thickness of 3 mm.", "conflict"),
    ],
)
def test_amounts_and_negations_must_agree(cell, text, status):
    claim = "1. A tank comprising: a steel wall with a thickness of 2 to 5 mm."
    assert cell(claim, text).status == status


def test_passages_are_cited_and_a_quotation_comes_before_a_guess(cell):
    texts = ["The weather was fine.", "It has a warning light.", "An indicator lamp 12 glows."]
    found = cell("1. A pump comprising: an indicator lamp.", *texts)
    literal, guess = found.passages
    assert (found.citation, found.status) == ("[0003]", "same words")
    assert (marked(literal, "marks"), literal["guesses"]) == (["indicator lamp"], [])
    assert (guess["citation"], guess["status"]) == ("[0002]", "other words")
    assert (guess["marks"], marked(guess, "guesses")) == ([], ["warning light"])


def test_a_title_answers_only_a_preamble(chart):
    claim = "1. A pump comprising: a check valve."
    cells = chart(claim, "The weather was fine.", title="Pump with a check valve")
    assert cells.status.tolist() == ["same words", "none"]


def test_a_heading_answers_only_a_preamble(chart):
    cells = chart("1. A pump comprising: a check valve.", "Testing the Pump and its Check Valve")
    assert cells.status.tolist() == ["same words", "none"]


def test_the_same_words_are_all_the_words_but_a_drafters_formulas(cell):
    claim = "1. A method comprising: sorting one or more coins, based at least in part on weight."
    assert cell(claim, "The coins are sorted based on their weight.").status == "same words"
    assert cell(claim, "The coins are based on a standard weight.").status == "partly"


def test_of_two_sentences_with_the_words_the_one_about_the_element_comes_first(cell):
    listing = (
        "The price list has a section on each pump, on how to check an order, on the valve of the "
        "tyre, on the inlet of the harbour and on the weather, and a sensor is on page 4."
    )
    wanted = "A sensor 12 watches the valve 14 where the liquid enters."
    claim = "1. A pump comprising: a sensor that monitors the valve at the inlet."
    assert cell(claim, listing, wanted).sentence == wanted


def test_any_member_of_a_markush_group_answers(cell):
    claim = (
        "1. A pump comprising: a seal of a material selected from the group consisting of "
        "rubber, silicone and cork."
    )
    assert cell(claim, "The seal material is silicone.").status == "same words"


def test_a_dependent_claim_leaves_its_parents_cells_as_they_are(chart):
    claims = "1. A pump comprising: a check valve; and a lamp.\n"
    claims += "2. The pump of claim 1, wherein the lamp is red."
    text = "The pump has a non-return valve. A red light shows wear."
    parent, dependent = chart(claims, text, number=1), chart(claims, text, number=2)
    assert len(dependent) > len(parent)
    pd.testing.assert_frame_equal(dependent[: len(parent)], parent)


def test_a_document_without_sentences_answers_nothing(cell):
    assert cell(CHEMISTRY, "12", title="").status == "none"


def test_a_chosen_paragraph_gets_its_words_marked():
    passage = quoted("a check valve", Paragraph("claims", "2. Two check valves.", "claim 2"), 7)
    assert (marked(passage, "marks"), passage["citation"]) == (["check valves"], "claim 2")


def cells_of(**documents):
    """Each document has its family, and a letter for each element's status."""
    statuses = {"s": "same words", "o": "other words", "p": "partly", "c": "conflict"}
    rows = []
    for name, (family, letters) in documents.items():
        for number, letter in enumerate(letters, 1):
            rows.append((name, family, number, statuses[letter], 0.8))
    return pd.DataFrame(rows, columns=["id", "family", "number", "status", "score"])


def test_the_documents_that_answer_most_are_shown_one_to_a_family():
    cells = cells_of(A=("1", "pppc"), B=("2", "sopp"), C=("2", "sssp"), D=("3", "ppps"))
    best = best_documents(cells, 2)
    assert (best.id.unique().tolist(), list(best)) == (["C", "D"], list(cells))


def test_the_best_pair_is_not_the_two_best_documents():
    cells = cells_of(A=("1", "sssp"), B=("2", "sspc"), C=("3", "pppo"))
    assert (best_pair(cells), answered_count(cells, ["A", "C"])) == (("A", "C"), 4)
    assert best_pair(cells[cells.id != "C"]) is None
