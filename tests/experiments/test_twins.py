"""Outputs, loss, every gradient and five optimiser steps against PyTorch, on ragged batches with non-zero biases."""

from functools import partial

import jax
import numpy as np
import pytest

import amrnn_jax as amrnn
import segbot_jax as segbot
from experiments.bridge import twin_arrays, twin_config
from rnncore_jax.nn.weights import select
from rnncore_jax.train.step import init_state, train_step
from tests.support import assert_close, case

torch = pytest.importorskip("torch")

from experiments.twins.amrnn import AMRNN  # noqa: E402
from experiments.twins.segbot import SegBot  # noqa: E402
from experiments.twins.training import Trainer  # noqa: E402

CASES = {
    "segbot-default": (segbot, "default", {"l2": 0.01}),
    "segbot-pytorch": (segbot, "pytorch", {"layers": 2, "normalize_inputs": True}),
    "amrnn-default": (amrnn, "default", {"hops": 3}),
    "amrnn-paper-reset-after": (amrnn, "paper", {"reset": "after", "attention": "sentence", "layers": 2}),
}


def arrays(pairs):
    return {name: tensor.detach().numpy() for name, tensor in pairs}


@pytest.mark.parametrize("name", CASES)
def test_equal_to_the_twin(name):
    package, preset, settings = CASES[name]
    params, batch = case(package, preset, learning_rate=0.01, clip=0.5, **settings)
    config, twin_type = params.config, SegBot if package is segbot else AMRNN
    loss, gradients = jax.jit(jax.value_and_grad(package.loss))(params, batch)
    state = jax.jit(init_state, static_argnums=1)(jax.tree.map(lambda x: x[None], params), config)
    step = jax.jit(partial(train_step, package.loss, config))
    for _ in range(5):
        state, _ = step(state, batch)

    for packed in (False, True):
        twin, inputs = twin_type(twin_config(config), packed), twin_type.batch(twin_arrays(batch))
        twin.load_state_dict({key: torch.tensor(array) for key, array in package.state_dict(params).items()})
        if package is segbot:
            assert_close(
                np.exp(segbot.log_probabilities(params, batch))[batch.ends >= 0],
                twin(inputs).exp().detach().numpy(),
                1e-4,
            )
            assert_close(segbot.decode(params, batch).probability, twin.predict(inputs).numpy(), 1e-4)
        else:
            (scores, attention), ours, asked = twin(inputs), amrnn.forward(params, batch), batch.choice_mask.any(2)
            assert_close(ours.scores[batch.choice_mask], scores.detach().numpy()[batch.choice_mask], 1e-4)
            assert_close(ours.attention[:, asked], torch.stack(attention).detach().numpy()[:, asked], 1e-4)

        trainer = Trainer(twin)
        twin_loss = trainer.loss(inputs)
        twin_loss.backward()
        assert_close(loss, twin_loss.item(), 1e-4)
        assert_close(package.state_dict(gradients), arrays((key, p.grad) for key, p in twin.named_parameters()), 1e-4)
        for _ in range(5):
            trainer.step(inputs)
        assert_close(package.state_dict(select(state.params, 0)), arrays(twin.named_parameters()), 1e-4)
        if config.average:
            assert_close(
                package.state_dict(select(state.average, 0)), arrays(trainer.averaged.named_parameters()), 1e-4
            )


def test_a_reset_before_the_product_has_no_twin():
    with pytest.raises(segbot.InputError, match="reset 'before'"):
        segbot.state_dict(case(segbot, "paper")[0])
