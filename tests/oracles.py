"""The papers' equations in NumPy float64, one example and one step at a time."""

import jax
import numpy as np


def float64(params):
    return jax.tree.map(lambda x: np.asarray(x, np.float64), params)


def gru_step(gru, h, x):
    """Equations 1 to 4 of the SegBot paper."""
    (w_r, w_z, w_h), (r_r, r_z, r_h), (b_r, b_z, b_h) = gru.input, gru.recurrent, gru.bias
    z = 1 / (1 + np.exp(-(x @ w_z + h @ r_z + b_z)))
    r = 1 / (1 + np.exp(-(x @ w_r + h @ r_r + b_r)))
    n = np.tanh(x @ w_h + (r * h) @ r_h + b_h)
    return z * h + (1 - z) * n


def run_gru(gru, xs):
    states = [np.zeros(gru.bias.shape[1])]
    for x in xs:
        states.append(gru_step(gru, states[-1], x))
    return np.array(states[1:])


def bigru(layers, xs):
    for forward, backward in layers:
        xs = np.hstack([run_gru(forward, xs), run_gru(backward, xs[::-1])[::-1]])
    return xs


def segbot_distributions(params, xs, starts):
    """p(end | start) for each start in turn, over all units."""
    h, distributions = bigru(params.encoder, xs), []
    for start, d in zip(starts, run_gru(params.decoder[0], xs[starts])):
        u = np.array([params.v @ np.tanh(h_j @ params.w1 + d @ params.w2) for h_j in h[start:]])
        distributions.append(np.concatenate([np.zeros(start), np.exp(u) / np.exp(u).sum()]))
    return np.array(distributions)


def amrnn_scores(params, story, attended, question, choices, hops):
    """Each choice's cosine, and each hop's weights on the `attended` words."""

    def cosine(a, b):
        return a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    def vector(xs):
        states = bigru(params.question, xs)
        half = states.shape[1] // 2
        return np.concatenate([states[-1, :half], states[0, half:]])

    s, v_q, weights = bigru(params.story, story)[attended], vector(question), []
    for _ in range(hops):
        alpha = np.array([cosine(s_t, v_q) for s_t in s])
        weights.append(alpha / alpha.sum())
        v_q = v_q + weights[-1] @ s
    return np.array([cosine(v_q, vector(choice)) for choice in choices]), weights
