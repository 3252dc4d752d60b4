"""The columns and the scale of the table that a run, a stack or an export was trained on."""

from phrasematch.data.reading import Reading
from phrasematch.store.exports import Export
from phrasematch.store.runs import RUN_RECORD, Run
from phrasematch.store.stacks import Stack


def trained_reading(model: Run | Stack | Export) -> Reading:
    """A stack has those of its members, as far as they agree."""
    if isinstance(model, Export):
        model = model.content()
    if isinstance(model, Run):
        runs = [model]
    else:
        runs = [Run(record.parent) for record in model.folder.glob(f"members/*/{RUN_RECORD}")]
    manifests = [run.manifest() for run in runs]
    # A member with the usual names and scale has no say: it may be of a format that kept neither.
    columns = {tuple(sorted(manifest.columns.items())) for manifest in manifests} - {()}
    scales = {manifest.scale for manifest in manifests} - {1.0}
    return Reading.model_validate(
        {
            "columns": dict(columns.pop()) if len(columns) == 1 else {},
            "scale": scales.pop() if len(scales) == 1 else 1.0,
        }
    )
