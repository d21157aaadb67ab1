"""SegBot's weights under the state-dict names of the authors' PyTorch model."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rnncore_jax.errors import InputError
from rnncore_jax.nn.embedding import Embedding
from rnncore_jax.text.features import Featurizer
from rnncore_jax.text.files import extension, parse_json, read_lines
from rnncore_jax.text.vocabulary import Vocabulary
from rnncore_jax.torch_format import StateDict, export_embedding, export_gru, import_gru, read_state_dict
from rnncore_jax.train.progress import Progress
from segbot_jax.config import Config
from segbot_jax.model import Params, init
from segbot_jax.segmenter import Segmenter

_UNKNOWN_NAMES = ("<unk>", "[unk]", "unk", "unknown", "<unknown>")


def state_dict(params: Params) -> StateDict:
    """One model's weights for the PyTorch twin; with the `pytorch` preset, for the authors' model too."""
    return {
        **export_embedding("nnEm", params.embedding),
        **export_gru("encoder_rnn", params.encoder),
        **export_gru("decoder_rnn", [[gru] for gru in params.decoder]),
        "nnW1.weight": np.asarray(params.w1).T,
        "nnW2.weight": np.asarray(params.w2).T,
        "nnV.weight": np.asarray(params.v)[None],
    }


def import_torch(
    weights: str | os.PathLike[str], vocabulary: str | os.PathLike[str], *, normalize_inputs: bool = False
) -> Segmenter:
    """A Segmenter from a state dict of the authors' model, and its words: one a line, or JSON from word to id.

    Unknown words get the vector of `<unk>`, `UNK` or `UNKNOWN` where the vocabulary has one, and zeros otherwise.
    """
    state: Any = read_state_dict(Path(weights))
    config = _infer_config(state, weights).replace(normalize_inputs=normalize_inputs)
    words, table = _read_words(Path(vocabulary)), state["nnEm.weight"]
    if len(words) != len(table):
        raise InputError(f"{vocabulary}: {len(words)} words, but {weights} embeds {len(table)}")
    unknown = [i for name in _UNKNOWN_NAMES for i, word in enumerate(words) if word.lower() == name]
    params = Params(
        Embedding(np.vstack([table[unknown[0]] if unknown else 0 * table[0], table]), None),  # type: ignore[arg-type]
        import_gru("encoder_rnn", state, config.layers, 2),
        tuple(gru for (gru,) in import_gru("decoder_rnn", state, config.layers, 1)),
        state["nnW1.weight"].T,
        state["nnW2.weight"].T,
        state["nnV.weight"][0],
        config.replace(vocabulary_size=len(words) + 1),
    )
    members = jax.tree.map(lambda x: x[None], params)
    return Segmenter.of(members, Featurizer(Vocabulary(("", *words))), Progress.start(config).members)


def _infer_config(state: StateDict, path: object) -> Config:
    for name in ("nnEm.weight", "encoder_rnn.weight_hh_l0"):
        if np.ndim(state.get(name, 0)) != 2:
            raise InputError(f"{path}: no matrix {name}; expected a state dict of the SegBot authors' model")
    words, size = state["nnEm.weight"].shape
    layers = sum(f"encoder_rnn.weight_hh_l{depth}" in state for depth in range(len(state)))
    hidden = state["encoder_rnn.weight_hh_l0"].shape[1]
    config = Config.preset("pytorch", vocabulary_size=words, embedding_size=size, hidden=hidden, layers=layers)
    abstract = jax.eval_shape(lambda: init(jax.random.key(0), config))
    for name, expected in state_dict(jax.tree.map(lambda x: np.zeros(x.shape, np.int8), abstract)).items():
        if name not in state or state[name].shape != expected.shape:
            found = state[name].shape if name in state else "missing"
            raise InputError(f"{path}: {name} is {found}; a bidirectional GRU model of this size has {expected.shape}")
        if not np.isfinite(state[name]).all():
            raise InputError(f"{path}: {name} holds a value that is not finite")
    return config


def _read_words(path: Path) -> list[str]:
    lines = list(read_lines(path))
    text = "".join(lines).strip()
    if extension(path) != "json" and not (text.startswith("{") and text.endswith("}") and '":' in text):
        return [word for line in lines if (word := line.strip(" \t\r\n"))]
    ids = parse_json(text, path)
    if not isinstance(ids, dict) or {i for i in ids.values() if isinstance(i, int)} != set(range(len(ids))):
        raise InputError(f"{path}:1: expected a JSON object from each word to its id, with each id from 0 up used once")
    return sorted(ids, key=ids.__getitem__)
