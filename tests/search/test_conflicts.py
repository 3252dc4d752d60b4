"""The rules that compare amounts, locants, negations and opposites."""

import pytest

from phrasematch.search.language.conflicts import differences


def stated(element, passage):
    return [difference.found for difference in differences(element, passage)]


@pytest.mark.parametrize(
    ("element", "passage", "found"),
    [
        ("a wall of 5 mm", "The wall 12 is 8 mm thick.", "8 mm"),
        ("a gap of 10 to 20 µm", "The gap is 0.5 mm.", "0.5 mm"),
        ("heating to between 20 and 30 °C", "It is held at 40-50° C. overnight.", "40-50° C"),
        ("cooling to -20 °C", "It is cooled to 20 °C.", "20 °C"),
        ("at least 30 wt% of nickel", "It has less than 5% nickel.", "less than 5%"),
        ("a dose of 5 mg/kg or less", "The dose was 1 g/kg.", "1 g/kg"),
        ("a pH of 2 to 4", "The buffer has pH 7.4.", "pH 7.4"),
        ("a rotor with three blades", "The rotor has two blades.", "two blades"),
        ("1,2-dichloroethane", "It is dissolved in 1,1-dichloroethane.", "1,1-dichloroethane"),
        ("(S)-limonene", "It has (R)-limonene.", "(R)-limonene"),
        ("trans-stilbene", "It has cis-stilbene.", "cis-stilbene"),
        ("Fe(II) chloride", "Fe(III) chloride is added.", "Fe(III)"),
        ("an antibody against IL-6", "The antibody binds IL-2.", "IL-2"),
        ("a primer of SEQ ID NO: 7", "The primer is SEQ ID NO. 17.", "SEQ ID NO. 17"),
        ("a pump with a valve", "The pump has no valve.", "no valve"),
        ("a solder with lead", "The solder is lead-free.", "lead-free"),
        ("a shaft that rotates", "The shaft does not rotate.", "not rotate"),
        ("a paint free of solvent", "The paint has a solvent.", "solvent"),
        ("a filter upstream of the pump", "A filter is downstream of the pump.", "downstream"),
        ("increasing the pressure", "The pressure is reduced.", "reduced"),
    ],
)
def test_a_detail_that_differs_is_named(element, passage, found):
    assert stated(element, passage) == [found]


@pytest.mark.parametrize(
    ("element", "passage"),
    [
        ("a gap of 10 to 20 µm", "The gap 14 is 0.015 mm."),
        ("a gap of 500 nm to 2 µm", "The gap is 1 micron."),
        ("a wall of about 5 mm", "The wall is 5.4 millimeters thick."),
        ("heating to between 20 and 30 °C", "It is held at 77 °F for 2 hours."),
        ("at least 30 wt% of nickel", "It has 25-40% nickel and 2% tin."),
        ("stirring for 2 hours", "It is stirred for 120 min."),
        ("a pH of 2 to 4", "The pH is 3."),
        ("wherein R2 is aryl", "R1 and R2 are aryl."),
        ("A HYDRAULIC PUMP", "It is a hydraulic pump."),
        ("mixing them in a ratio of 25:75", "They are mixed 25:75."),
        ("two or more blades", "The rotor has five blades."),
        ("1,2-dichloroethane", "It has 1,1-dichloroethane or 1,2-dichloroethane."),
        ("a check valve", "It has a check valve and no relief valve."),
        ("a valve", "It has not only a valve, but is not limited to valves."),
        ("a paint free of solvent", "The paint contains no solvent."),
        ("a valve at the inlet", "There are valves at the inlet and the outlet."),
    ],
)
def test_a_detail_in_another_form_agrees(element, passage):
    assert stated(element, passage) == []


@pytest.mark.parametrize(
    ("element", "passage"),
    [
        ("an arm of 5 m", "The arm 12m is long."),
        ("mixing them in a ratio of 25:75", "They are mixed in a ratio of 1:1."),
        ("two springs", "The lever 14 springs back."),
        ("wherein Y is aryl", "X is aryl."),
        ("a peptide with the sequence RRKQAKPQHI", "The peptide has the sequence MSRRKQAKPQHI."),
        ("1,2-dichloroethane", "It is dissolved in dichloroethane."),
        ("a paint free of solvent", "The paint is blue."),
    ],
)
def test_a_detail_that_is_not_stated_is_lacking_and_no_conflict(element, passage):
    assert stated(element, passage) == [""]
