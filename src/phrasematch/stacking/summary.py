"""A stack's comparison in words, for the terminal and the report."""

from phrasematch.metrics import shown, span
from phrasematch.stacking.record import Result, StackRecord

HEADER = ("", "", "Pearson", "95% interval", "Gain", "Paired 95% interval", "Weight")


def table(record: StackRecord) -> list[tuple[str, ...]]:
    def row(kind: str, one: Result, last: str) -> tuple[str, ...]:
        gain = "" if one.gain is None else f"{one.gain:+.4f}"
        spans = span(one.interval, ".3f"), span(one.gain_interval, "+.4f")
        return kind, one.name, shown(one.pearson), spans[0], gain, spans[1], last

    weights = {name: f"{term.weight:.3f}" for name, term in record.blend.terms.items()}
    members = [row("member", one, weights.get(one.name, "0")) for one in record.members]
    blenders = [
        row("blender", one, "kept" if one is record.kept else "") for one in record.blenders
    ]
    return members + blenders


def verdict(record: StackRecord) -> str:
    low, high = record.kept.gain_interval or (0, 0)
    relation = "better" if low > 0 else "worse" if high < 0 else "no better"
    text = f"Its nested Pearson is {shown(record.kept.pearson)}"
    if record.shared_folds:
        text += f" on fold {', '.join(map(str, record.shared_folds))} alone"
    if record.sample:
        text += " on the SAMPLE"
    text += f": by the paired interval, {relation} than the best member."
    if record.picked_on_held_out:
        text += " It is optimistic: a member's epoch was picked on its held-out fold."
    return text


def describe(record: StackRecord, asked: bool) -> str:
    rows = [HEADER, *table(record)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    reason = "as asked" if asked else "the simplest blender that is not measurably behind the best"
    return "\n".join(
        [
            *lines,
            "Gains are over the best member. No blender is scored on anchors it was fitted on.",
            f"Kept {record.blender}, {reason}.",
            verdict(record),
        ]
    )
