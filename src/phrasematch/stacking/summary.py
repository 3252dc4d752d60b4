"""A stack's comparison in words, for the terminal and the report."""

from phrasematch.metrics import shown, span
from phrasematch.stacking.blenders import ALONE
from phrasematch.stacking.record import Result, StackRecord

HEADER = ("", "", "Pearson", "95% interval", "Gain", "Paired 95% interval", "Weight")


def table(record: StackRecord) -> list[tuple[str, ...]]:
    def row(kind: str, result: Result, remark: str) -> tuple[str, ...]:
        score = shown(result.pearson), span(result.interval, ".3f")
        gain = "" if result.gain is None else f"{result.gain:+.4f}"
        return kind, result.name, *score, gain, span(result.gain_interval, "+.4f"), remark

    weights = {name: f"{term.weight:.3f}" for name, term in record.blend.terms.items()}
    members = [row("member", result, weights.get(result.name, "0")) for result in record.members]
    blenders = [
        row("blender", result, "kept" if result is record.kept else "")
        for result in record.blenders
    ]
    return members + blenders


def verdict(record: StackRecord) -> str:
    low, high = record.kept.gain_interval or (0, 0)
    relation = "better" if low > 0 else "worse" if high < 0 else "no better"
    is_alone = record.blender == ALONE
    text = f"Its {'' if is_alone else 'nested '}Pearson is {shown(record.kept.pearson)}"
    if record.shared_folds:
        text += f" on fold {', '.join(map(str, record.shared_folds))} alone"
    if record.sample:
        text += " on the SAMPLE"
    if is_alone:
        text += ", that of its best member."
    else:
        text += f": by the paired interval, {relation} than the best member."
    if record.picked_on_held_out:
        text += " It is optimistic: a member's epoch was picked on its held-out fold."
    return text


def describe(record: StackRecord, asked: bool) -> str:
    rows = [HEADER, *table(record)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if asked:
        kept = f"{record.blender}, as asked"
    elif record.blender == ALONE:
        kept = f"{next(iter(record.blend.terms))} alone, since every blend scores below it"
    else:
        kept = f"{record.blender}, the simplest blender that is not measurably behind the best"
    return "\n".join(
        [
            *lines,
            "Gains are over the best member. No blender is scored on anchors it was fitted on.",
            f"Kept {kept}.",
            verdict(record),
        ]
    )
