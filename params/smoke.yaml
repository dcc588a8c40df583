# Every notebook on a sliver of the model-written sample, in a few minutes. Its numbers mean nothing.
profile: smoke
corpus: sample
block_learners: 10
block_stories: 50
K: 4
ablate_K: [5, 6]
iterations: 1
max_new_tokens: 24
candidates: 2
candidate_tokens: 32
steer_kanji: 2
planted_stories: 30
bertscore: distilroberta-base
selector: distilroberta-base
checker: cross-encoder/nli-deberta-v3-xsmall
resamples: 200
