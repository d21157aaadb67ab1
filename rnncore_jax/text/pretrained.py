"""Reading a BERT, RoBERTa or XLM-R model in Hugging Face's format, without PyTorch."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

import numpy as np
from jaxtyping import Float
from safetensors import SafetensorError, safe_open

from rnncore_jax.errors import InputError, require
from rnncore_jax.nn.bert import Affine, Bert, Layer

FILES = ("config.json", "tokenizer.json", "model.safetensors")
_FAMILIES = ("bert", "roberta", "xlm-roberta")
_LAYER = (
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)


class _BertConfig(TypedDict):
    """What we read of config.json."""

    model_type: str
    num_hidden_layers: int
    num_attention_heads: int
    pad_token_id: int
    layer_norm_eps: float


def locate(name: str) -> Path:
    """The folder `name`, or the hub's model of that name, downloaded once."""
    folder = Path(name)
    if not folder.is_dir():
        hub = require("huggingface_hub", "encoders")
        try:
            folder = Path(hub.snapshot_download(name, allow_patterns=list(FILES)))
        except Exception as error:  # The hub's errors have no common base: HTTP, validation, offline cache.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{name}: not a folder, and not to be had from Hugging Face ({cause})") from error
    if missing := [file for file in FILES if not (folder / file).is_file()]:
        raise InputError(f"{name}: the encoder has no {missing[0]}")
    return folder


def read_bert(folder: Path, layers: int) -> tuple[Bert, Float[np.ndarray, "pieces width"]]:
    """The lowest `layers` layers (all for 0), and the table of word pieces."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if config["model_type"] not in _FAMILIES:
            raise InputError(f"{folder}: a {config['model_type']} model; the supported ones are {', '.join(_FAMILIES)}")
        if (config["hidden_act"], config.get("position_embedding_type", "absolute")) != ("gelu", "absolute"):
            raise InputError(f"{folder}: only GELU encoders with absolute positions are supported")
        if layers > config["num_hidden_layers"]:
            raise InputError(f"encoder_layers is {layers}, but {folder} has {config['num_hidden_layers']}")
        with safe_open(folder / "model.safetensors", "numpy") as file:
            keys = {_canonical(key): key for key in file.keys()}  # noqa: SIM118 (not a dict)
            return _assemble(lambda name: file.get_tensor(keys[name]).astype(np.float32, copy=False), config, layers)
    except (KeyError, TypeError, json.JSONDecodeError, UnicodeError, SafetensorError) as error:
        raise InputError(f"{folder}: the encoder is damaged or incomplete ({error!r})") from error


def _canonical(key: str) -> str:
    return key.removeprefix("bert.").removeprefix("roberta.").replace(".gamma", ".weight").replace(".beta", ".bias")


def _assemble(tensor: Callable[[str], np.ndarray], config: _BertConfig, layers: int) -> tuple[Bert, np.ndarray]:
    def stacked(name: str) -> np.ndarray:
        depths = range(layers or config["num_hidden_layers"])
        return np.ascontiguousarray([tensor(f"encoder.layer.{depth}.{name}").T for depth in depths])

    first = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
    bert = Bert(
        tensor("embeddings.position_embeddings.weight")[first:] + tensor("embeddings.token_type_embeddings.weight")[0],
        Affine(tensor("embeddings.LayerNorm.weight"), tensor("embeddings.LayerNorm.bias")),
        Layer(*(Affine(stacked(f"{name}.weight"), stacked(f"{name}.bias")) for name in _LAYER)),
        config["num_attention_heads"],
        config["layer_norm_eps"],
    )
    return bert, tensor("embeddings.word_embeddings.weight")
