"""From a user's request to a saved stack."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from phrasematch.data.reading import Reading
from phrasematch.data.sources import locate
from phrasematch.data.tables import TableLike
from phrasematch.data.text import canonical, digest
from phrasematch.errors import PhraseMatchError, quoted, validated_as
from phrasematch.features.tabular import OWN
from phrasematch.metrics import Floats, pearson
from phrasematch.runtime import atomic
from phrasematch.runtime.console import console
from phrasematch.stacking import held_out, summary, validation
from phrasematch.stacking.blend import Blend
from phrasematch.stacking.blenders import ALONE, BLENDERS, Blender, Part, of_regressor
from phrasematch.stacking.loading import check_loadable
from phrasematch.stacking.members import Members, gather, with_columns
from phrasematch.stacking.record import StackRecord, held_out_rows
from phrasematch.store import kinds
from phrasematch.store.places import Place
from phrasematch.store.runs import write_oof
from phrasematch.store.stacks import Stack

log = logging.getLogger(__name__)


@console()
def stack(
    runs: str | Path | Iterable[str | Path] = (),
    *,
    name: str = "stack",
    external: Iterable[TableLike | Sequence[TableLike]] = (),
    blender: Any = None,
    features: str | Iterable[str] = (),
    input: TableLike | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> str:
    """Blend the named runs, or all complete ones, as `phrasematch stack` does.

    `external` holds teammates' out-of-fold files. Each stands alone, or in a list with those of its
    other folds and last its test file. `blender` is a name or a linear scikit-learn regressor, and
    is kept whatever the comparison says. `features` are columns of numbers in `input`, the members'
    training data, for the trees to read. Returns the stack's name, which `Matcher.load` takes.
    """
    target = Stack.named(name)
    blenders = BLENDERS
    if not (blender is None or isinstance(blender, str)):
        regressor, blender = blender, " ".join(repr(blender).split())
        blenders = {**BLENDERS, blender: of_regressor(regressor)}
    if blender is not None and blender not in blenders:
        raise PhraseMatchError(
            f"there is no blender {quoted(blender)}. Choose from: {', '.join(BLENDERS)}."
        )
    members = gather([runs] if isinstance(runs, str | Path) else list(runs), _files(external))
    listed = features.split(",") if isinstance(features, str) else features
    if columns := sorted({canonical(str(column)) for column in listed}):
        source = locate(input, "train", validated_as(Reading, reading, "stack"))
        members = with_columns(members, source, columns)
    elif input is not None or reading:
        raise PhraseMatchError("a stack reads a table only for its --features. Name them.")
    request = _request(members, blender)
    with target.lock():
        repeated = _check_free(target, request, overwrite)
        log.info("Stacking %s on %s rows.", ", ".join(members.scores), f"{len(members.rows):,}")
        if members.shared_folds:
            log.info(
                "Those are the rows of fold %s, which all members have. The blenders are validated "
                "on parts of whole anchors within them.",
                ", ".join(map(str, members.shared_folds)),
            )
        # A stack that stays must be described as it is, though today's choice might differ.
        kept = StackRecord.read(target).blender if repeated else blender
        record, nested = _fit(members, blenders, kept, request)
        if repeated:
            _write_missing_oof(target.oof_folder, target, members, nested)
        else:
            _save(target, record, members, nested)
    log.info("%s", summary.describe(record, asked=blender is not None))
    log.info("Saved: models/%s and oof/%s. Next: phrasematch predict %s", name, name, name)
    return name


def restack(runs: Sequence[str], name: str) -> bool:
    """Replace the stack, unless the new one is worse on the rows that both have. Says which.

    One that stays still gets the models that its members have gained.
    """
    target, members = Stack.named(name), gather(runs, [])
    request = _request(members, None)
    with target.lock():
        atomic.sweep(target.folder)
        old = StackRecord.read(target) if (target.folder / Stack.RECORD).exists() else None
        old_rows = held_out_rows(target) if old else None
        if old and old_rows is not None and old.request == request:
            return True
        record, nested = _fit(members, BLENDERS, None, request)
        if old and old_rows is not None:
            shared = held_out.shared([old_rows, members.rows.assign(prediction=nested.round(7))])
            before, after = (pearson(rows["score"], rows["prediction"]) or 0.0 for rows in shared)
            if after < before:
                for run in members.runs:
                    if run.name in old.blend.terms:
                        target.adopt_further_folds(run)
                return False
        _save(target, record, members, nested)
    return True


def _files(external: Any) -> list[list[TableLike]]:
    """Each external member's."""
    entries = [external] if isinstance(external, TableLike) else external
    listed = [list(entry) if isinstance(entry, tuple | list) else [entry] for entry in entries]
    if not all(listed):
        raise PhraseMatchError("an external member has no file.", "Name its out-of-fold file.")
    return listed


def _fit(
    members: Members, blenders: Mapping[str, Blender], asked: str | None, request: str
) -> tuple[StackRecord, Floats]:
    """The record, and the held-out predictions that give its score."""
    parts = validation.split(members.rows, members.scores, members.parts)
    nested = {name: validation.nested(blender, parts) for name, blender in blenders.items()}
    standings = validation.compare(members.rows, members.scores, nested)
    kept = asked or standings.simplest_good or ALONE
    if kept == ALONE:
        best = standings.best_member.name
        blend = _alone(best, members, parts)
        nested[ALONE] = blend.predict(members.scores, None)
        standings = validation.compare(members.rows, members.scores, nested)
    else:
        blend = blenders[kept](parts)
    columns = [name.removeprefix(OWN) for name in members.rows.columns if name.startswith(OWN)]
    if columns and not blend.correction:
        log.warning("the kept blend has no trees, so the stack does without --features.")
    manifest, scores = members.runs[0].manifest(), members.scores.values()
    results = [result for run in members.runs for result in run.results()]
    record = StackRecord(
        blender=kept,
        members=standings.members,
        blenders=standings.blenders,
        externals=list(members.tests),
        correlations=[[pearson(first, second) for second in scores] for first in scores],
        flattered=any(result.picked_on_held_out for result in results),
        request=request,
        sample=manifest.sample,
        has_contexts=manifest.has_contexts,
        data_digest=manifest.data_digest,
        anchor_folds=manifest.anchor_folds,
        blend=blend,
        columns=columns if blend.correction else [],
        shared_folds=members.shared_folds,
    )
    return record, nested[kept]


def _alone(name: str, members: Members, parts: Sequence[Part]) -> Blend:
    if name not in members.tests:
        return Blend.of_one(name)
    # A teammate's file may hold logits, which must be mapped to the labels.
    return BLENDERS["mean"]([replace(part, scores={name: part.scores[name]}) for part in parts])


def _request(members: Members, blender: str | None) -> str:
    tests = filter(None, members.tests.values())
    return digest(
        blender,
        *(digest(name, *members.scores[name].tolist()) for name in sorted(members.scores)),
        *sorted(
            digest(run.name, *(result.fold for result in run.results())) for run in members.runs
        ),
        *sorted(digest(*test.row_of_id, *test.values.tolist()) for test in tests),
        *(digest(name, *values) for name, values in members.rows.filter(like=OWN).items()),
    )


def _check_free(target: Stack, request: str, overwrite: bool) -> bool:
    """Returns whether this very stack is there already, and so is kept."""
    place = Place(target.folder, kinds.STACK)
    is_kept = place.is_kept(lambda: StackRecord.read(target).request == request, overwrite)
    if kinds.oof_names(target.oof_folder) and not (place.record.exists() or overwrite):
        raise PhraseMatchError(
            f"{target.oof_folder} holds earlier predictions.",
            "Choose another --name, or replace them with --overwrite.",
        )
    return is_kept


def _save(target: Stack, record: StackRecord, members: Members, nested: Floats) -> None:
    """Both folders are written before either is moved in, and the predictions come last."""
    runs = [run for run in members.runs if run.name in record.blend.terms]
    check_loadable(runs)
    predictions = Place(target.oof_folder, kinds.PREDICTIONS)
    with predictions.staged() as oof_folder, Place(target.folder, kinds.STACK).staged() as folder:
        _write_missing_oof(oof_folder, target, members, nested)
        draft = Stack(folder)
        record.write(draft)
        for run in runs:
            draft.adopt(run)
            if draft.member(run.name).results() != members.results[run.name]:
                cause = f"{run.name} was trained while it was being stacked."
                raise PhraseMatchError(cause, "Stack again.")
        if not runs:  # a stack knows the user's columns and scale from its members' records
            first = members.runs[0]
            content = (first.folder / first.RECORD).read_bytes()
            atomic.write_bytes(draft.member(first.name).folder / first.RECORD, content)
        for name, test in members.tests.items():
            if test and name in record.blend.terms:
                test.save(draft.external(name))
        # The old predictions go first, so that they never stand beside the new stack.
        for name in kinds.oof_names(target.oof_folder):
            predictions.clear(name)


def _write_missing_oof(folder: Path, target: Stack, members: Members, nested: Floats) -> None:
    rows = members.rows.assign(prediction=nested.round(7))
    for fold in sorted(set(rows["fold"].tolist())):
        file = folder / target.oof(fold).name
        atomic.sweep(file)
        if not file.exists():
            write_oof(file, rows[rows["fold"] == fold])
