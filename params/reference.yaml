# The published run: the paper's split, all of its test learners, and training thinned by kanji. Resumable.
profile: reference
corpus: koohii
block_learners: 0
train_stories: 2700  # the toxicity filter then takes a few percent
max_new_tokens: 180
lm2: recorded
judge: recorded
judge_stories: 300
iterations: 1  # as many as were recorded
candidates: 16
steer_kanji: 12
ablate_K: []  # `./run_all.sh --publish` runs these smaller; `-p ablate_K 5,15` runs them here
