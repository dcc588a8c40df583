"""For a learner: their style, suggestions, the coach and the deck."""
