"""AMRNN in PyTorch. Load it with `amrnn_jax.state_dict`."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from experiments.twins.base import Twin
from experiments.twins.config import Config
from experiments.twins.layers import Arrays, Batch, embed, make_bigru, make_table, tensors, trimmed_tokens
from experiments.twins.matching import Matching

_BY_STORY: tuple[str, ...] = ("story", "story_mask", "sentence_ends", "choice_mask", "right", "evidence")
_BY_STORY += ("text_lines.first", "text_lines.last", "packed_words.slot", "packed_words.text")


class AMRNN(Twin):
    def __init__(self, config: Config, packed: bool = False) -> None:
        """The summary reader always packs questions and choices: they are short, many, and mostly padding otherwise."""
        super().__init__(config)
        self.embedding = make_table(config)
        self.matching = Matching(config) if config["reader"] == "matching" else None
        self.question = None if self.matching else make_bigru(config, packed=True)
        self.story = make_bigru(config, packed)
        has_scales = not self.matching and config["normalization"] == "softmax"
        self.log_scales = nn.Parameter(torch.zeros(2)) if has_scales else None
        self.evidence = nn.Parameter(torch.zeros(config["evidence_size"])) if config["evidence"] else None

    @staticmethod
    def batch(arrays: Arrays, device: str = "cpu") -> Batch:
        """A JAX batch without its static padding, and with each question and choice on a row of its own."""
        real = arrays["story_mask"].sum(1) > 0
        own = {name: array[real] for name, array in arrays.items() if name in _BY_STORY}
        lengths, asked = own["story_mask"].sum(1), own["choice_mask"].sum(2) > 0
        exists = np.concatenate([asked[..., None], own["choice_mask"]], 2)[:, : asked.sum(1).max()]
        first, last = (own[f"text_lines.{end}"][:, : exists.shape[1]][exists] for end in ("first", "last"))
        places = np.minimum(first + np.arange((last - first).max() + 1)[:, None], last)
        texts, story = arrays["texts"].ravel()[places], own["story"][:, : lengths.max()].T
        batch = {"story": story, "story_lengths": lengths, "texts": texts, "text_lengths": last - first + 1}
        batch |= {"slot": np.maximum(exists.cumsum() - 1, 0).reshape(exists.shape)}
        batch |= {name: own[name][:, : lengths.max()] for name in ("story_mask", "sentence_ends")}
        batch |= {name: own[name][:, : exists.shape[1]] for name in ("choice_mask", "right", "evidence")}
        if "packed_words.text" in own:
            text = own["packed_words.text"][:, : (own["packed_words.text"] >= 0).sum(1).max()]
            number = np.take_along_axis(batch["slot"].reshape(len(text), -1), np.maximum(text, 0), 1)
            position = np.where(text >= 0, own["packed_words.slot"][:, : text.shape[1]] - first[number], 0)
            batch |= {"word_text": text, "word_place": position * len(first) + number}
        return tensors(trimmed_tokens(arrays, story, texts) | batch, device)

    def hops(self, query: Tensor, story: Tensor, mask: Tensor) -> tuple[Tensor, list[Tensor]]:
        attention, norms = [], story.norm(dim=-1).clamp_min(1e-6)[:, None]
        for _ in range(self.config["hops"]):
            alpha = functional.normalize(query, dim=-1, eps=1e-6) @ story.mT / norms
            if self.log_scales is None:
                total = (alpha * mask).sum(-1, keepdim=True)
                attention.append(alpha * mask / (torch.where(total < 0, -1, 1) * total.abs().clamp_min(1e-3)))
            else:
                attention.append((self.log_scales[0].exp() * alpha).masked_fill(~mask, -1e30).softmax(-1))
            query = query + attention[-1] @ story
        return query, attention

    def forward(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        """Scores [stories, questions, choices], and each hop's attention."""
        rows = embed(self.embedding, batch, self.config, self.training)
        scores, attention = self._match(rows, batch) if self.matching else self._summarise(rows, batch)
        return scores if self.evidence is None else scores + batch["evidence"] @ self.evidence, attention

    def _match(self, rows: Tensor, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        def encode(tokens: Tensor, lengths: Tensor) -> Tensor:
            x = functional.embedding(tokens, rows)
            return torch.cat([x, 0.5 * self.story.encode(x, lengths)[0]], -1)

        assert self.matching
        words = functional.embedding(batch["word_place"], encode(batch["texts"], batch["text_lengths"]).flatten(0, 1))
        story = encode(batch["story"], batch["story_lengths"]).transpose(0, 1) if self.config["hops"] else None
        return self.matching(words, story, batch)

    def _summarise(self, rows: Tensor, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        assert self.question
        vectors = self.question.encode(functional.embedding(batch["texts"], rows), batch["text_lengths"])[1][-1]
        texts = functional.embedding(batch["slot"], functional.dropout(vectors, self.config["dropout"], self.training))
        query, attention = texts[:, :, 0], list[Tensor]()
        if self.config["hops"]:
            story = self.story.encode(functional.embedding(batch["story"], rows), batch["story_lengths"])[0]
            mask = batch["story_mask" if self.config["attention"] == "word" else "sentence_ends"]
            query, attention = self.hops(query, story.transpose(0, 1).contiguous(), mask[:, None])
        scores = functional.cosine_similarity(query[:, :, None], texts[:, :, 1:], dim=-1, eps=1e-6)
        return scores if self.log_scales is None else scores * self.log_scales[1].exp(), attention

    def loss(self, batch: Batch) -> Tensor:
        scores, mask, right = self(batch)[0], batch["choice_mask"], batch["right"].float()
        if self.config["normalization"] == "sum":
            each = ((scores - right).square() * mask).sum(-1)
        else:
            each = -(scores.masked_fill(~mask, -1e30).log_softmax(-1) * right).sum(-1) / right.sum(-1).clamp_min(1)
        return each.sum() / mask.any(-1).sum()

    @torch.inference_mode()
    def predict(self, batch: Batch) -> Tensor:
        return self(batch)[0].masked_fill(~batch["choice_mask"], -1e30).softmax(-1)
