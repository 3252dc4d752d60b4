"""A scikit-learn regressor over a DataFrame of pairs."""

import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from phrasematch.config import ConfigSource
from phrasematch.data.contexts import read_titles
from phrasematch.data.pairs import pairs_from_frame, read_training_pairs
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source
from phrasematch.errors import PhraseMatchError, validated_as
from phrasematch.matcher import Matcher
from phrasematch.runtime import hardware
from phrasematch.runtime.cores import Device
from phrasematch.store.runs import FULL, Run
from phrasematch.training.defaults import resolve
from phrasematch.training.fold import fold_task
from phrasematch.training.job import Job


@contextmanager
def _kept_random_state() -> Iterator[None]:
    """Training seeds the global generators, and loading a model draws from them."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    if torch.backends.mps.is_available():
        forked = torch.random.fork_rng([0], device_type="mps")
    else:
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        forked = torch.random.fork_rng(range(gpus))
    try:
        with forked:
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _labelled(
    frame: pd.DataFrame, scores: ArrayLike, weights: ArrayLike | None, scale: float
) -> Source:
    rows = pairs_from_frame(frame).drop(columns="id").set_axis(frame.index)
    numbers = {"score": scores} if weights is None else {"score": scores, "weight": weights}
    for name, values in numbers.items():
        if np.shape(values) not in ((len(rows),), (len(rows), 1)):
            raise PhraseMatchError(f"give one {name} for each of the {len(rows):,} rows.")
        rows[name] = np.ravel(values)
    reading = {"columns": {name: name for name in numbers}, "scale": scale}
    return Source(rows, validated_as(Reading, reading, "PhraseRegressor"))


class PhraseRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Fits one model on all the rows of `X`, which has anchor, target and perhaps context.

    `config` and `settings` are those of `train`, parts of your own included.

    Split by anchor, as `GroupKFold` does: rows of one anchor on both sides inflate a score. The
    model lives in a temporary folder for as long as the estimator does, and a pickle holds all of
    it. With `scale`, `y` and the predictions run from 0 to that number.
    """

    # Until `fit` sets them.
    _scale: float = 1.0
    _device: Device = "auto"
    _threads: int = 0

    def __init__(
        self, config: ConfigSource | None = None, *, independent: bool = False, **settings: Any
    ) -> None:
        self.config, self.independent, self._settings = config, independent, settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"config": self.config, "independent": self.independent, **self._settings}

    def set_params(self, **params: Any) -> Self:
        """Any setting, whether or not it was given before. `fit` checks them."""
        self.config = params.pop("config", self.config)
        self.independent = params.pop("independent", self.independent)
        self._settings = {**self._settings, **params}
        return self

    @_kept_random_state()
    def fit(self, X: pd.DataFrame, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        settings = dict(self._settings)
        source = _labelled(X, y, sample_weight, settings.pop("scale", 1))
        callbacks = settings.pop("callbacks", ())
        config = resolve(self.config, settings)[0]
        job = Job.of(config, read_training_pairs(source).assign(fold=0), source, read_titles(), "")
        job = job.requested(self.config, settings).with_callbacks(callbacks)
        machine = hardware.set_up(config.device, config.precision, config.threads)

        folder = tempfile.TemporaryDirectory(prefix="phrasematch-")
        run = Run(Path(folder.name, "fitted"))
        run.write_manifest(job.manifest)
        fold_task(run, job, FULL, machine).train()
        self._scale = source.reading.scale
        self._device, self._threads = config.device, config.threads
        self.n_features_in_ = X.shape[1]
        self.feature_names_in_ = np.array(list(map(str, X.columns)), dtype=object)
        self._open(folder, config.device)
        return self

    def predict(self, X: pd.DataFrame) -> NDArray[np.float64]:
        check_is_fitted(self, "matcher_")
        scores = self.matcher_.predict(X, independent=self.independent)
        return np.asarray(scores, dtype=np.float64)

    def _open(self, folder: "tempfile.TemporaryDirectory[str]", device: Device) -> None:
        self._folder = folder
        model = Path(folder.name, "fitted")
        self.matcher_ = Matcher.load(model, device=device, threads=self._threads, scale=self._scale)

    def __getstate__(self) -> dict[str, Any]:
        reopened = ("_folder", "matcher_")
        state = {name: value for name, value in vars(self).items() if name not in reopened}
        if hasattr(self, "_folder"):
            root = Path(self._folder.name)
            files = filter(Path.is_file, root.rglob("*"))
            state["files"] = {
                file.relative_to(root).as_posix(): file.read_bytes() for file in files
            }
        return state

    @_kept_random_state()
    def __setstate__(self, state: dict[str, Any]) -> None:
        files = state.pop("files", None)
        self.__dict__.update(state)
        if files:
            folder = tempfile.TemporaryDirectory(prefix="phrasematch-")
            for name, content in files.items():
                file = Path(folder.name, name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
            # The GPU that it was fitted on may be absent here. "auto" takes one if there is one.
            self._open(folder, "cpu" if self._device == "cpu" else "auto")
