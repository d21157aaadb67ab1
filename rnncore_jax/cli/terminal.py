"""Scores for a terminal."""

import json

from rnncore_jax.model.statistics import Comparison, Scores
from rnncore_jax.text.display import table


def print_scores(scores: Scores, as_json: bool) -> None:
    print(json.dumps(scores) if as_json else scores_table(scores))


def comparison_table(comparison: Comparison) -> str:
    low, high = comparison["interval"]
    rows = [
        (f"{comparison['metric']} of --model, %", f"{100 * comparison['first']:.2f}"),
        (f"{comparison['metric']} of --against, %", f"{100 * comparison['second']:.2f}"),
        ("difference", f"{100 * comparison['difference']:+.2f}"),
        ("95% interval", f"{100 * low:+.2f} to {100 * high:+.2f}"),
        ("p", f"{comparison['p']:.2g}"),
    ]
    return table(["paired bootstrap", "value"], rows)


def scores_table(scores: Scores) -> str:
    """What `evaluate` returned, in percent."""
    headline, (low, high), members = scores["metric"], scores["interval"], scores["members"]
    rows = [(name, f"{100 * value:.2f}") for name, value in scores.items() if isinstance(value, float)]
    rows.append((f"{headline}, 95% interval", f"{100 * low:.2f} to {100 * high:.2f}"))
    if (count := sum(score is not None for score in members["scores"])) > 1:
        label = f"{headline}, mean of {count} members"
        rows.append((label, f"{100 * members['mean']:.2f} ± {100 * members['deviation']:.2f}"))
    rows += [(f"{headline}, baseline: {name}", f"{100 * value:.2f}") for name, value in scores["baselines"].items()]
    return table(["score", "%"], [(name.replace("_", " "), value) for name, value in rows])
