"""AMRNN's weights under the state-dict names of its PyTorch twin."""

import numpy as np

from amrnn_jax.model import Params
from rnncore_jax.torch_format import StateDict, export_embedding, export_gru


def state_dict(params: Params) -> StateDict:
    """One model's weights for the PyTorch twin."""
    vectors = {"log_scales": params.log_scales, "evidence": params.evidence}
    return {
        **export_embedding("embedding", params.embedding),
        **export_gru("question", params.question),
        **export_gru("story", params.story),
        **{name: np.asarray(vector) for name, vector in vectors.items() if vector is not None},
    }
