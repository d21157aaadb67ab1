"""From words to batches: the featurizer, length buckets, packing and shards."""
