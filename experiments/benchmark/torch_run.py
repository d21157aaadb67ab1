"""A whole default SegBot run with the twin: read, batch, train, score every epoch and save the best weights.

It borrows the library's readers, batches and metrics, which import JAX. That import's time is reported, and the
driver takes it off.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch

from experiments.benchmark.torch_side import set_up_torch
from experiments.twins.segbot import SegBot
from experiments.twins.training import Trainer

_BUCKETS = 8  # The twin cannot pack sentences into lines, and compiles nothing, so it does best with more buckets.


def main(train_path: str, dev_path: str, out: str, epochs: str, device: str, setup: str) -> None:
    started = time.perf_counter()
    import segbot_jax as segbot
    from experiments.bridge import twin_arrays, twin_config
    from rnncore_jax.data.featurizer import Featurizer
    from rnncore_jax.text.vocabulary import Vocabulary
    from segbot_jax import batching, metrics, windows
    from segbot_jax.corpus import encode_corpus

    borrowed = time.perf_counter() - started
    set_up_torch()
    torch.set_num_threads(int(setup.split()[-2]))
    train, dev = segbot.read(train_path), segbot.read(dev_path)
    featurizer = Featurizer(Vocabulary.of([document.units for document in train]))
    config = segbot.Config(vocabulary_size=len(featurizer.vocabulary.words), buckets=_BUCKETS)
    batches = batching.epochs(encode_corpus(train, featurizer, config), config)
    held_out = encode_corpus(dev, featurizer, config)
    dev_batches = [
        (own, SegBot.batch(twin_arrays(b), device)) for own, b in windows.batches(held_out.table, held_out.sequences)
    ]
    model = SegBot(twin_config(config), packed=setup.startswith("packed")).to(device)
    torch.nn.init.uniform_(model.nnEm.weight, -(32**-0.5), 32**-0.5)  # type: ignore[union-attr]
    trainer, best = Trainer(model), 0.0
    for epoch in range(1, int(epochs) + 1):
        for group in batches.plan(epoch):
            trainer.step(SegBot.batch(twin_arrays(batches.batch(group)), device))
        starts = [{0} for _ in dev]
        for own, batch in dev_batches:
            for sequence, ends in zip(own, trainer.averaged.predict(batch).cpu().numpy()):
                document, offset = held_out.origins[sequence]
                starts[document].update([offset, *(offset + 1 + np.flatnonzero(ends)[:-1]).tolist()])
        if (f1 := metrics.point_scores(dev, list(map(sorted, starts)))["f1"]) > best:
            best = f1
            torch.save(trainer.averaged.state_dict(), Path(out) / "best.pt")
    print(json.dumps({"borrowed_s": borrowed, "dev_f1": best}))


if __name__ == "__main__":
    main(*sys.argv[1:])
