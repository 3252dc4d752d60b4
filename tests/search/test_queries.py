"""Boolean queries: what they mean, and those that are written for the databases."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phrasematch import PhraseMatchError
from phrasematch.search.language.boolean import boolean_queries, concept_queries, where_query
from phrasematch.search.language.forms import word_forms
from phrasematch.search.language.queries import looks_like_query, parse
from phrasematch.search.language.scanning import matches, spans
from phrasematch.search.reading.documents import Document, Paragraph

ABSTRACT = Paragraph("abstract", "Two one-way valves hold a coloured fibre in the Gehäuse.", "")
DOCUMENT = Document(
    "US-9000001-B2",
    (Paragraph("title", "Pump 止回阀", ""), ABSTRACT, Paragraph("claims", "1. An OR gate.", "")),
    publication_date="2015-12",
    priority_date="2013-01-07",
    classes=("G06N3/08",),
    applicant="Example Works",
)
FOUND = """
valve pump
pump and (tap or valve)
pump OR tap AND lamp
pump NOT tap
pump AND NOT tap
pump -tap
NOT tap
\u201cone way valve\u201d
"colored fibers"
valv* AND *bre AND h?ld AND pump?
"one-way val*"
gehause
回阀
fiber NEAR/3 valve
(tap OR valve) NEAR3 fibre near/2 gehäuse
two ADJ one
"fibre valve"~3
two SAME gehäuse
ti=pump AND AB=(valve OR tap) AND claims:"OR gate"
ctxt any "tap valve"
pa:example cpc=G06N3/02 pn:US9000001
pd<2016 pd>=2015-12 before:priority:20130108 after:2014
"""
MISSED = """
valve tap
(pump OR tap) AND lamp
pump NOT valve
"valve one way"
"pump two"
valv
fiber NEAR/2 valve
pump NEAR/9 valve
one ADJ two
valve NEAR valve
title:valve
example
ctxt all "tap valve"
cpc:G06N3/12
pd<2015-12-31
filing<2030
"""


@pytest.mark.parametrize(("queries", "expected"), [(FOUND, True), (MISSED, False)])
def test_a_query_means_what_searchers_mean_by_it(queries, expected):
    lines = queries.strip().splitlines()
    assert [line for line in lines if matches(parse(line), DOCUMENT) != expected] == []


def test_the_words_that_answer_are_marked():
    places = spans(parse('"one way valve" AND hold NEAR/1 colo* NOT two'), ABSTRACT)
    assert [ABSTRACT.text[slice(*place)] for place in places] == [
        "one-way valves",
        "hold a coloured",
    ]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("", "missing at the end"),
        ("valve AND", "missing at the end"),
        ("OR gate", "missing before OR"),
        ("(valve", "left open"),
        ("valve)", "never opened"),
        ('"check valve', "quotation mark"),
        ("titel:valve", "Did you mean title"),
        ("(a AND b) NEAR/2 c", "joins only words"),
        ("*", "no letter"),
        ("cpc:valve", "not a CPC code"),
        ("pd<spring", "Write a date"),
        ("valve.ti.", r"Write ti:"),
        ("(" * 500 + "a", "nested"),
    ],
)
def test_a_faulty_query_is_told_its_fault(query, message):
    with pytest.raises(PhraseMatchError, match=message):
        parse(query)


PIECES = [*'()"*?-:=<~$ ', "AND", "OR", "NOT", "NEAR/2", "ADJ", "ti", "pd", "cpc", "any", "a", "7"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8), st.sampled_from(["", " "]))
def test_any_text_is_a_query_or_a_plain_error(pieces, gap):
    with suppress(PhraseMatchError):
        text = gap.join(pieces)
        assert matches(parse(text), DOCUMENT) != matches(parse(f"NOT ({text})"), DOCUMENT)


def test_an_anchor_that_is_a_query_is_told_from_a_term():
    queries = ["valve AND flap", "valv*", "flap NEAR/3 seat", "ti=valve", '"a b" or "c d"']
    terms = [
        "nut and bolt",
        "exclusive OR gate",
        "METHOD AND APPARATUS",
        "L*a*b* space",
        "NOT gate",
    ]
    assert all(map(looks_like_query, queries)) and not any(map(looks_like_query, terms))


@pytest.mark.parametrize(
    "forms",
    [
        "valve valves",
        "battery batteries",
        "gas gases",
        "lens lenses",
        "switch switches",
        "matrix matrices matrixes",
        "analysis analyses",
        "fibre fibres fiber fibers",
        "sulphate sulphates sulfate sulfates",
        "polariser polarisers polarizer polarizers",
        "size sizes",
        "motor motors",
    ],
)
def test_a_word_finds_its_plural_and_its_other_spelling(forms):
    for word in forms.split():
        assert set(word_forms(word)) >= set(forms.split())
    assert set(word_forms(forms.split()[0])) == set(forms.split())


def test_the_queries_for_the_databases_find_plurals_and_both_spellings():
    queries = boolean_queries("colored fiber", [])
    forms = ["colored fiber", "coloured fibre", "colored fibers", "coloured fibres"]
    assert queries["Espacenet"] == "(" + " OR ".join(f'ctxt="{form}"' for form in forms) + ")"
    assert "ftxt=" in boolean_queries("tap", [], full_text=True)["Espacenet"]
    concepts = [["one-way valve"], ["degree of freedom", "pump"]]
    assert '"degrees of freedom"' in concept_queries(concepts)["Lens"]
    for query in (*concept_queries(concepts).values(), where_query(concepts)):
        assert matches(parse(query), DOCUMENT)
