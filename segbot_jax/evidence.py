"""What a document's paragraphs and headings say about its topics."""

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logit

from segbot_jax.documents import Document

_HEADING_LOG_ODDS = np.array([0.0, 16, 12, 8, 6, 5, 4])  # By level, where 0 is no heading.


def paragraph_features(document: Document) -> Float[np.ndarray, "units 2"]:
    """Whether a paragraph ends with each unit, and whether one goes on. Both are 0 in a text without breaks."""
    count = len(document.units)
    ends = np.isin(np.arange(1, count + 1), document.paragraphs or ())
    return np.stack([ends, ~ends & ends.any()], axis=1, dtype=np.float32)


def with_headings(probability: Float[np.ndarray, "units"], document: Document) -> Float[np.ndarray, "units"]:
    """A heading raises the odds of a cut before it: the higher its level, the more.

    It cannot be learned, because in labelled articles the headings are the labels.
    """
    if document.headings is None:
        return probability
    raised = np.append(_HEADING_LOG_ODDS[list(document.headings[1:])], 0)
    return np.where(raised, expit(logit(probability) + raised), probability)
