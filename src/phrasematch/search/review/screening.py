"""Orders documents by a searcher's marks: a ridge regression on words, classes and vectors."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from phrasematch.search.index.gist import opening_text
from phrasematch.search.index.postings import stems
from phrasematch.search.reading.documents import Document

Matrix = NDArray[np.float32]

# Beside the words and the vectors. benchmarks/screening.py says how these were chosen.
CLASS_WEIGHT, TOPIC_WEIGHT, TOPICS = 0.7, 0.63, 64
# All the irrelevant together, beside all the relevant. They were read for being like the relevant,
# so at full weight they would push the model away from the topic itself.
IRRELEVANT_WEIGHT = 0.15
PENALTY = 1.0


class Screening:
    def __init__(self, documents: Iterable[Document], vectors: NDArray[np.floating[Any]]) -> None:
        words, classes = [], []
        for document in documents:
            words.append(stems(f"{document.title} {opening_text(document)}"))  # the title twice
            classes.append({level for code in document.classes for level in _levels(code)})
        self._terms = sparse.hstack([_tfidf(words), CLASS_WEIGHT * _tfidf(classes)], "csr")
        # An intercept without a penalty would explain the first, all relevant, marks by itself.
        constant = np.ones((len(vectors), 1), np.float32)
        topics = TOPIC_WEIGHT * _topics(self._terms)
        self._vectors = np.hstack([_whitened(vectors), topics, constant])

    def scores(self, marks: Mapping[int, bool]) -> Matrix:
        """For every document, from the marks by document number. One must be relevant."""
        read, labels = list(marks), np.array(list(marks.values()), np.float32)
        features = sparse.hstack([self._terms[read], sparse.csr_array(self._vectors[read])], "csr")
        relevant, irrelevant = labels.sum(), len(labels) - labels.sum()
        weights = np.where(labels, 1, IRRELEVANT_WEIGHT * relevant / max(irrelevant, 1))
        model = Ridge(PENALTY, fit_intercept=False, solver="lsqr")
        coefficients = model.fit(features, labels, weights).coef_.astype(np.float32)
        of_terms, of_vectors = np.split(coefficients, [self._terms.shape[1]])
        return np.asarray(self._terms @ of_terms + self._vectors @ of_vectors)


def _whitened(vectors: NDArray[np.floating[Any]]) -> Matrix:
    """The main directions only tell fields apart. Damped, they let finer differences count."""
    centred = vectors.astype(np.float32)
    has_vector = centred.any(axis=1)
    if has_vector.any():
        centred[has_vector] -= centred[has_vector].mean(axis=0)
    variances, directions = np.linalg.eigh(centred.T @ centred)
    usual = variances.sum() / min(centred.shape) or 1
    return np.asarray(normalize(centred @ (directions / np.sqrt(variances + usual)), copy=False))


def _topics(terms: Any) -> Matrix:
    """Latent semantic analysis, by which a mark also tells on words that only go with its own."""
    count = min(TOPICS, min(terms.shape) // 2)
    if count < 2:
        return np.zeros((terms.shape[0], 0), np.float32)
    loadings, strengths, _ = randomized_svd(terms, count, n_iter=2, random_state=0)
    return np.asarray(normalize((loadings * strengths)[:, 1:]))  # all documents share the first


def _levels(code: str) -> tuple[str, ...]:
    """The class, the subclass, the main group and the group."""
    return code[:3], code[:4], code.partition("/")[0], code


def _tfidf(bags: Sequence[Iterable[str]]) -> Any:
    """Hashing needs no vocabulary, and so also takes documents that have no class at all."""
    hasher = FeatureHasher(2**22, input_type="string", dtype=np.float32, alternate_sign=False)
    counts = hasher.transform(bags)
    used = np.union1d(counts.indices, [0])
    return TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, used])
