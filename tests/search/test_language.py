"""Sentences, terms, and the queries for databases."""

import pytest

from phrasematch.search.language.boolean import boolean_queries
from phrasematch.search.language.matches import Anchor, Quote, Sentence, runs
from phrasematch.search.language.sentences import split_sentences
from phrasematch.search.language.terms import Term, definitions, document_terms, stem


def terms(text):
    sentences = document_terms(split_sentences(text))
    return [term.wording for sentence in sentences for term in sentence]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A non-return valve (10) has two coil springs 16a, 16b.", "non-return valve, coil spring"),
        ("A diaphragm pump draws the oil through a first filter.", "diaphragm pump, oil, filter"),
        ("A method comprising a plurality of said heat sinks.", "heat sink"),
        ("The system outputs a value to a signal processing unit.", "signal processing unit"),
        ("An apparatus for training a charge coupled device.", "charge coupled device"),
        ("A television set draws a leakage current.", "television set, leakage current"),
        ("The nodes have switches, valves and lenses.", "node, switch, valve, lens"),
        ("BATTERIES WITH A GAS SENSOR", "battery, gas sensor"),
        ("A lens focuses the beam on the CMOS sensor M1.", "lens, beam, CMOS sensor"),
        (
            "A common rail injector has a specific gravity.",
            "common rail injector, specific gravity",
        ),
        ("A one way valve and a three phase motor.", "one way valve, three phase motor"),
        ("The relative humidity of a second harmonic.", "relative humidity, second harmonic"),
        ("A pharmaceutically acceptable carrier.", "pharmaceutically acceptable carrier"),
        ("It is flushed with cooling water.", "cooling water"),
        ("A valve(s) and a pump(12) with a lid (B).", "valve, pump, lid"),
    ],
)
def test_terms_are_whole_and_free_of_numerals_and_boilerplate(text, expected):
    assert ", ".join(terms(text)) == expected


@pytest.mark.parametrize(
    "name",
    [
        "1,2-dichloroethane",
        "(R)-limonene",
        "(2R,3S)-butanediol",
        "N,N-dimethylformamide",
        "2'-O-methyl ribose",
        "2-(4-chlorophenyl)acetic acid",
        "poly(ethylene glycol)",
        "iron(III) chloride",
        "Ca(OH)2",
        "Ca2+",
        "H2O",
        "vitamin b12",
        "type 2 diabetes",
    ],
)
def test_a_term_keeps_its_chemistry(name):
    written = name.replace("b12", "B12")
    assert terms(f"A mixture of {written} with water.") == ["mixture", name, "water"]


def test_a_defined_abbreviation_stands_for_its_term_in_that_document():
    sentences = ["Two LEDs glow.", "It has a red light-emitting diode (LED) and a lid (B)."]
    first, second = document_terms(sentences)
    assert {(4, 8, "LED"), (4, 8, "light-emitting diode")} <= set(first)
    assert "light-emitting diode" in [sentences[1][start:end] for start, end, _ in second]
    assert "light-emitting diode" not in terms(sentences[0])


@pytest.mark.parametrize(
    "definition", ["hematopoietic stem cells (HSCs)", "HSCs (hematopoietic stem cells)"]
)
def test_an_abbreviation_is_defined_either_way_round(definition):
    defining, later = document_terms(
        [f"It uses human {definition} of a donor.", "The HSC is frozen."]
    )
    assert {term.wording for term in later} == {"HSC", "hematopoietic stem cell"}
    assert "hematopoietic stem cell" in [term.wording for term in defining]


@pytest.mark.parametrize("text", ["A LED (see the left end of the drawing)", "A CPU (not shown)"])
def test_a_remark_in_brackets_defines_nothing(text):
    assert not list(definitions(text))


def test_sentences_survive_abbreviations_and_wrapping_and_none_is_endless():
    text = "See FIG. 2 of U.S. Pat. No. 5,\r\ne.g. Tab A. 1. It holds 1.5 ml; it leaks.\n\nEnd"
    assert split_sentences(text)[1:] == ["it leaks.", "End"]
    pieces = split_sentences(long := "a valve, " * 300 + "a pump")
    assert " ".join(pieces) == long and max(map(len, pieces)) <= 600


def test_a_phrase_is_one_term_and_a_longer_text_has_several():
    assert Anchor.of("spring loaded valve").terms == ["spring loaded valve"]
    assert Anchor.of("a lamp connected to said check valve").terms == ["lamp", "check valve"]


def test_the_same_words_and_judged_wordings_are_marked():
    sentence = Sentence("abstract", "Two one way valves led to a light.", [Term(28, 33, "light")])
    scores = {"one-way valve": {}, "lamp": {"light": 0.75}, "LED": {"light": 0.5}}
    weights = {stem(word): 1.0 for word in ("way", "valve", "lamp", "diode")}
    quote = Quote.of(sentence, scores, weights)
    assert quote.summary() == "one-way valve; lamp = light"
    assert quote.coverage == 0.75
    pieces = runs(sentence.text, quote.marks())
    assert [text for text, is_marked in pieces if is_marked] == ["one way valves", "light"]
    assert "".join(text for text, _ in pieces) == sentence.text


def test_a_boolean_query_quotes_each_wording_that_finds_more():
    wordings = ['2" and/or\\ valve*', "ball check valve", "non-return valve", "NEAR", "near"]
    queries = boolean_queries("Check valve", wordings)
    singulars = ["check valve", "2 and or valve", "non-return valve", "near"]
    plain = "(" + " OR ".join(f'"{phrase}" OR "{phrase}s"' for phrase in singulars) + ")"
    assert queries["Google Patents"] == queries["Lens"] == plain
    assert queries["Espacenet"] == plain.replace('("', '(ctxt="').replace('OR "', 'OR ctxt="')
    lens = boolean_queries("laser diode", ["laser"])["Lens"]
    assert lens == '("laser diode" OR "laser" OR "lasers")'
