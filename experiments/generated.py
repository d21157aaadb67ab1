"""The generated corpora, under the names that programs written for version 0.1 import."""

from amrnn_jax.toy import facts
from segbot_jax.toy import clauses

__all__ = ["clauses", "facts"]
