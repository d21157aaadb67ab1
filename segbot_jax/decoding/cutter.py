"""This file decides where a trained ensemble cuts, by choosing among the ways to decode.

The first of these that applies gives the cuts:

1. A count takes the likeliest boundaries.
2. A threshold, the user's or else the calibrated one, takes each boundary whose probability reaches it.
3. A model with `structure` takes the cuts with the fewest expected errors.
4. Any other model decodes greedily, as in the paper.

Limits on the length then change those cuts as far as they must.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rnncore_jax.model.calibration import Calibration
from segbot_jax.data.corpus import Corpus
from segbot_jax.data.documents import Cut
from segbot_jax.decoding.granularity import EVEN_ODDS, Granularity
from segbot_jax.decoding.headings import with_headings
from segbot_jax.decoding.least_error import least_error
from segbot_jax.decoding.limits import earliest_starts, fitted, likeliest, within_limits
from segbot_jax.decoding.segments import Parsed, Segment
from segbot_jax.decoding.thresholds import with_temperature
from segbot_jax.decoding.windows import Ends, find_greedy, find_marginals
from segbot_jax.model import Params


class Cutter(NamedTuple):
    """Finds the cuts that an ensemble makes in an encoded corpus."""

    members: Params
    calibration: Calibration
    is_warm: bool  # Whether every batch must have one of the standard shapes, which are compiled already.

    def marginals(self, corpus: Corpus) -> list[Ends]:
        """Return, for each document, the calibrated probability that a segment ends at each unit."""
        marginals = find_marginals(self.members, corpus, warm=self.is_warm)
        marginals = [with_temperature(ends, self.calibration.temperature) for ends in marginals]
        if not self.members.config.structure:
            return marginals
        return [
            ends._replace(probability=with_headings(ends.probability, document))
            for ends, document in zip(marginals, corpus.documents)
        ]

    def is_greedy(self, threshold: float | None = None) -> bool:
        """Say whether cuts are picked one after another. Greedy decoding cannot obey a threshold, or weigh headings."""
        return self._threshold(threshold) is None and not self.members.config.structure

    def cuts(self, corpus: Corpus, threshold: float | None = None) -> list[list[Cut]]:
        """Return each document's cuts, with no limit on their number or on the length of a segment."""
        if self.is_greedy(threshold):
            return [ends.cuts() for ends in find_greedy(self.members, corpus, warm=self.is_warm)]
        return [ends.cuts() for ends in self._with_chosen_ends(corpus, threshold)]

    def cuts_at(self, granularity: Granularity, texts: Sequence[Parsed], corpus: Corpus) -> list[list[Cut]]:
        """Return each document's cuts under a threshold, a count or limits. `corpus` is the encoded `texts`."""
        if granularity.count is not None:
            return [likeliest(ends, granularity.count).cuts() for ends in self.marginals(corpus)]
        threshold = self._threshold(granularity.threshold)
        if not granularity.has_limits:
            return self.cuts(corpus, threshold)
        least, _ = granularity.unit_limits
        break_even = EVEN_ODDS if threshold is None else threshold
        return [
            within_limits(ends, break_even, least, earliest_starts(text, granularity)).cuts()
            for text, ends in zip(texts, self._with_chosen_ends(corpus, threshold))
        ]

    def segments(self, granularity: Granularity, texts: Sequence[Parsed], corpus: Corpus | None) -> list[list[Segment]]:
        """Cut each text into its segments. `corpus` has the texts that are not blank, if there are any."""
        not_blank = [text for text in texts if text.document]
        cuts = iter(self.cuts_at(granularity, not_blank, corpus) if corpus else [])
        placed = [text.placed(next(cuts) if text.document else []) for text in texts]
        return [text.segments(fitted(text, granularity, text_cuts)) for text, text_cuts in zip(texts, placed)]

    def _threshold(self, given: float | None) -> float | None:
        return self.calibration.threshold if given is None else given

    def _with_chosen_ends(self, corpus: Corpus, given: float | None) -> list[Ends]:
        """Return the marginals, with those ends chosen that the model would cut at if there were no limits."""
        marginals = self.marginals(corpus)
        threshold = self._threshold(given)
        if threshold is not None:
            return [ends._replace(chosen=ends.probability >= threshold) for ends in marginals]
        if not self.is_greedy():
            return [least_error(ends, self.members.config.regularity) for ends in marginals]
        greedy = find_greedy(self.members, corpus, warm=self.is_warm)
        return [ends._replace(chosen=picked.chosen) for ends, picked in zip(marginals, greedy)]
