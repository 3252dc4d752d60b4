"""Gives a copied fold other predictions, for benchmarks that only time what reads them."""

from phrasematch.metrics import pearson
from phrasematch.store.records import write_record
from phrasematch.store.runs import FOLD_RECORD, MODEL_FORMAT, read_fold_record


def replace_predictions(run, fold, rows):
    record, score = read_fold_record(run.model(fold)), pearson(rows.score, rows.prediction)
    record["result"] |= {"fold": int(fold), "pearson": score, "run": None, "rows": None}
    write_record(run.model(fold) / FOLD_RECORD, MODEL_FORMAT, record)
    run.write_oof(fold, rows)
