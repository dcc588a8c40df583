"""Fast scoring, training and decoding for any causal language model. It knows nothing of kanji."""
