"""Claims as people paste them become elements, with no word lost."""

import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phrasematch import PhraseMatchError
from phrasematch.search.language.claims import (
    claim_of_lines,
    read_claim,
    split_claims,
    split_elements,
)

PUMP = "A pump comprising: a chamber closed by a flexible membrane; and a check valve at the inlet."
PARTS = ["A pump", "a chamber closed by a flexible membrane", "a check valve at the inlet"]
LAMP = "further comprising an indicator lamp."
WITH_LAMP = [*PARTS, "an indicator lamp"]


def required(text, number=None):
    return [element.required for element in read_claim(text, number).elements]


def texts(text, number=None):
    return [element.text for element in read_claim(text, number).elements]


def labels(claim):
    return " ".join(element.label for element in claim.elements)


def test_deleted_text_and_the_status_are_dropped():
    text = (
        "1. (Currently Amended) A pump comprising: a chamber closed by a [[rigid piston]] flexible "
        "membrane; [[a television set;]] and a check valve at the inlet.\n"
        f"2. (Original) The pump of claim 1, {LAMP}"
    )
    assert read_claim(text).text == PUMP
    assert required(text, 2) == WITH_LAMP


def test_a_chemical_name_is_no_deletion():
    claim = "A salt of 2-[[4-(methyl)phenyl]amino]benzoic acid."
    assert texts(claim) == [claim]


@pytest.mark.parametrize(
    ("cancelled", "first"),
    [
        ("1. (Canceled)", 2),
        ("1-20. (canceled)", 21),
        ("1.-20. (Cancelled).", 21),
        ("Claims 1 to 20 (cancelled)", 21),
        ("1. Canceled.", 2),
    ],
)
def test_cancelled_claims_are_skipped_and_the_others_keep_their_numbers(cancelled, first):
    text = f"{cancelled}\n{first}. {PUMP}\n{first + 1}. (New) The pump of claim {first}, {LAMP}"
    assert read_claim(text).number == first
    claim = read_claim(text, first + 1)
    assert labels(claim) == f"{first}[pre] {first}[a] {first}[b] {first + 1}[a]"
    assert not claim.unread
    with pytest.raises(PhraseMatchError, match="claim 1 is cancelled"):
        read_claim(text, 1)


@pytest.mark.parametrize(
    ("reference", "claims"),
    [
        ("as claimed in any of the foregoing claims", [1, 3]),
        ("according to any one of the preceding claims", [1, 3]),
        ("of any preceding claim", [1, 3]),
        ("of the preceding claim", [1, 2, 3]),
        ("of claim 2 or 1", [1, 2, 3]),
        ("of any of claims 1-2", [1, 3]),
    ],
)
def test_a_dependent_claim_includes_its_parents(reference, claims):
    text = f"1. {PUMP}\n2. Pump as in claim 1, wherein it is red.\n3. Pump {reference}, {LAMP}"
    elements = read_claim(text, 3).elements
    assert list(dict.fromkeys(element.claim for element in elements)) == claims
    assert elements[-1].required == "an indicator lamp"


def test_any_preceding_claim_means_one_of_the_same_kind():
    text = f"1. A seal of rubber.\n2. {PUMP}\n3. The pump of any preceding claim, {LAMP}"
    assert required(text, 3) == WITH_LAMP


@pytest.mark.parametrize("others", ["", "1. (Canceled) ", "1. The pump of claim 2, of steel. "])
def test_a_parent_that_is_missing_is_reported(others, caplog):
    [sentence] = read_claim(f"{others}2. The pump of claim 1, {LAMP}", 2).unread
    assert "cancelled or missing" in sentence
    assert sentence in caplog.text


@pytest.mark.parametrize(
    "elements",
    [
        "A pump comprising:|a chamber (see FIG. 2) of steel;|a valve; and|a lamp.",
        "An antibody comprising:|a heavy chain (SEQ ID NO. 7);|a chain (SEQ ID NO. 8); and|a tag.",
        "An antibody comprising|a chain of SEQ ID NO: 7 at a ratio of 1: 2.",
        "A pump (1) comprising|a membrane (3; 30), and|a valve (4a, 4b; 40) at the inlet (5),|"
        "characterised in that a lamp (6) shows wear of the membrane (3; 30).",
        "A pump (1) for liquids, comprising|a chamber (2),|a valve (4) at the inlet (5) and|"
        "means for driving the membrane (3).",
        "A tool comprising:|a nut &amp; bolt; or|a rivet.",
        "A tap comprising|a spout,|a handle, and|wherein the handle comprises a lever.",
        "A method of forging, comprising:|(a) heating a rod,|(b) bending it, and|"
        "(c) repeating steps (a), (b) and (d) twice.",
        "A method of forging comprising the steps of|heating a rod,|bending it, and|cooling it.",
        "A method comprising: dyeing;|drying.",
        "A pump comprising|a seal,|wherein the seal is a ring, a lip, or a cord.",
        "A pump comprising|a seal,|wherein the seal is flat, and|the lid is round.",
        "A pump comprising|a seal,|wherein the seal, the lid, and the cap are round.",
        "A peptide,|wherein X5 is glycine,|optionally, wherein X4 is serine.",
        "A dye of formula I,|wherein n is 3;|X is selected from O and S, and|Y is one of N or P.",
    ],
)
def test_elements_end_where_a_reader_would_end_them(elements):
    assert texts(f"1. {elements.replace('|', ' ')}") == elements.split("|")


def test_characterized_in_that_starts_an_element_even_without_a_space():
    text = "1. A pump (1) comprising a membrane (3),characterized in that a lamp (6) shows wear."
    assert required(text) == ["A pump", "a membrane", "a lamp shows wear"]


def test_a_missing_full_stop_joins_no_claims():
    text = f"1. {PUMP}\n2. The pump of claim 1, wherein it is steel\n3. The pump of claim 1, {LAMP}"
    assert list(split_claims(text)) == [1, 2, 3]
    assert required(text, 3) == WITH_LAMP


@pytest.mark.parametrize(
    "group",
    [
        "selected from the group consisting of a rubber, a silicone, and a fluoropolymer",
        "selected from the group consisting of: a rubber; a silicone; and a fluoropolymer",
        "chosen from a rubber, a silicone or a fluoropolymer",
        "one or more of: a rubber, a silicone, or a fluoropolymer",
        "at least one of a rubber, a silicone and a fluoropolymer",
    ],
)
@pytest.mark.parametrize(("more", "count"), [(".", 2), ("; and a lamp.", 3), (", and a lamp.", 3)])
def test_a_markush_group_is_one_element_with_alternatives(group, more, count):
    elements = read_claim(f"1. A pump comprising a membrane of a material {group}{more}").elements
    assert len(elements) == count
    assert elements[1].alternatives == ("a rubber", "a silicone", "a fluoropolymer")
    assert elements[1].required == "a membrane of a material"


@pytest.mark.parametrize("opener", ["", "selected from the group consisting of "])
def test_a_member_of_a_group_may_hold_a_conjunction(opener):
    text = f"wherein the carrier is {opener}a gel, an alginate or hydrogel, a wax, or an oil"
    [element] = claim_of_lines([text]).elements
    assert element.alternatives == ("a gel", "an alginate or hydrogel", "a wax", "an oil")
    assert element.required == "the carrier is"


@pytest.mark.parametrize(
    "text",
    [
        "a brake on at least one of the first and second wheels",
        "a name selected from a menu and shown to a user",
        "at least one of the wheels is driven, and turns",
    ],
)
def test_what_only_looks_like_a_group_is_required_whole(text):
    [element] = claim_of_lines([text]).elements
    assert (element.required, element.alternatives) == (text, ())


@pytest.mark.parametrize("note", ["\n\nNarrower than claim 1.", "\nNote to self: see claim 1."])
def test_a_note_is_reported_and_makes_no_claim_dependent(note):
    claim = read_claim(f"1. A wall mount comprising two arms.\n\n2. {PUMP}{note}", 2)
    assert claim.text == PUMP
    assert claim.unread == (f"Not read, after claim 2: {note.strip()!r}.",)


@pytest.mark.parametrize("joint", [",", ";", "."])
@pytest.mark.parametrize("case", [str.lower, str.capitalize])
def test_numbered_steps_are_elements_and_not_claims(joint, case):
    steps = [case(step) for step in ("filling a chamber", "pressing a membrane", "lighting a lamp")]
    text = (
        f"1. A method of pumping, comprising:\n  1. {steps[0]}{joint}\n  2. {steps[1]}{joint}\n"
        f"  3. {steps[2]}.\n2. The method of claim 1, wherein the valve has a flap."
    )
    assert required(text, 2) == ["A method of pumping", *steps, "the valve has a flap"]


def test_a_heading_is_dropped_and_reported():
    heading = "Serial 00/000,000 Our reference EX-0001\nLISTING OF THE CLAIMS\nIt replaces all:\n"
    claim = read_claim(f"{heading}1. (Previously Presented) {PUMP}")
    assert claim.text == PUMP
    assert "Serial 00/000,000" in claim.unread[0]


def test_the_claims_of_a_whole_patent_are_found_after_its_numbered_lists():
    text = f"Embodiments:\n1. A seal.\n2. A lid.\nWhat is claimed is:\n1. {PUMP}"
    assert split_claims(text) == {1: PUMP}


def test_a_second_claim_with_the_same_number_is_reported():
    assert "second claim 1" in read_claim(f"1. {PUMP}\n1. A lid of steel.").unread[0]


@pytest.mark.parametrize("hyphen", ["-\n", "-\r\n", "\u00ad\n", "\ufffe", "-\nPage 2 of 3\n"])
def test_words_that_a_pdf_broke_are_whole(hyphen):
    text = "A pump comprising:\na cham|ber closed by a flex|ible mem|brane; and a check valve at "
    assert read_claim(f"We claim:\n1. {text}the in|let.".replace("|", hyphen)).text == PUMP


def test_a_hyphen_that_belongs_to_the_word_stays():
    text = "A spring-\nloaded cap of iron-\nand zinc-\nbased 1,2-\ndichloroethane for IL-\n6."
    assert texts(text) == [text.replace("-\nand", "- and").replace("\n", "")]


def test_line_numbers_are_dropped_and_quantities_are_not():
    clean = (
        "CLAIMS\n1. A pump comprising:\na chamber;\na check valve at the inlet; and\n"
        "{}an indicator lamp that shows wear of the\nmembrane.\n\n"
        "{}2. The pump of claim 1, wherein it has a flap.\n3. The pump of claim 2, of rubber."
    )
    assert texts(clean.format("5 ", "10 "), 3) == texts(clean.format("", ""), 3)
    sizes = "A rod of\n5 mm to\n10 mm, or\n15 mm."
    assert texts(sizes) == [sizes.replace("\n", " ")]


@pytest.mark.parametrize("step", [1, 5])
def test_a_regular_margin_is_dropped_over_several_pages(step):
    words = f"{PUMP[:-1]} of 5 mm to 10 mm and of the usual steel.".split()
    margins = [f"{row % 15 + 1} " * ((row + 1) % step == 0) for row in range(len(words))]
    text = "\n".join(margin + word for margin, word in zip(margins, words, strict=True))
    assert read_claim(text).text == " ".join(words)


@pytest.mark.parametrize("width", [12, 17, 23, 31, 40, 1000])
@pytest.mark.parametrize("heading", ["", "What is claimed is:\r\n\r\n", "CLAIMS\n"])
def test_a_claim_has_the_same_elements_however_it_is_wrapped(width, heading):
    text = (
        f"1. {PUMP} 2. The pump of claim 1, wherein a spring-loaded flap holds 1.5 bar at pH 3. "
        "3. The pump of claim 2 wherein the flap is that of FIG. 4."
    )
    claim = read_claim(heading + "\r\n  ".join(textwrap.wrap(text, width)), 3)
    assert claim == read_claim(text, 3)
    assert labels(claim) == "1[pre] 1[a] 1[b] 2[a] 3[a]"


PIECES = ["A pump", " comprising", ":", ";", ",", " and", " or", " a valve", " (", ")", " (a)", "."]
PIECES += [" wherein", " selected from", " at least one of", " of claim 1", " is", " heating", " "]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_every_letter_lands_in_exactly_one_element(pieces):
    claim = "A lid" + "".join(pieces)
    elements = split_elements(claim, 1)
    assert "".join(element.text for element in elements).replace(" ", "") == claim.replace(" ", "")
    for element in elements:
        assert set(" ".join([element.required, *element.alternatives])) <= {*element.text, " "}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A system comprising a server, the system comprising: a port; and a disk.", "pre a b"),
        ("A method comprising: dyeing; and drying.", "a b"),
        ("A pump of steel.", "a"),
    ],
)
def test_only_what_names_the_whole_is_a_preamble(text, expected):
    assert labels(read_claim(text)) == " ".join(f"1[{name}]" for name in expected.split())


def test_labels_go_on_past_z():
    claim = read_claim("7. A kit comprising: " + "a bolt; " * 27 + "and a nut.")
    assert labels(claim).endswith("7[y] 7[z] 7[aa] 7[ab]")
    assert [element.is_preamble for element in claim.elements] == [True] + [False] * 28


def test_a_split_of_ones_own_is_kept_with_its_labels():
    claim = claim_of_lines(["4. A pump with", "", "a lid; and a seal", "4[a] a cap", "[5.1] a rod"])
    assert labels(claim) == "4[pre] 4[b] 4[a] 5[1]"
    assert claim.text == "A pump with a lid; and a seal a cap a rod"
    with pytest.raises(PhraseMatchError, match=r"label 1\[a\]"):
        claim_of_lines(["1[a] a lid", "1[a] a cap"])


@pytest.mark.parametrize(
    ("text", "message"),
    [(" \n", "is empty"), ("1-3. (canceled)", "every claim"), (f"1. {PUMP} 2. {PUMP}", "of 1, 2")],
)
def test_a_missing_claim_is_named(text, message):
    with pytest.raises(PhraseMatchError, match=message):
        read_claim(text, 7)
