# The published run: the paper's split of the whole corpus, three seeds, and a large model's recorded answers.
profile: reference
corpus: koohii
block_learners: 0
seeds: 3
max_new_tokens: 180
lm2: recorded
judge: recorded
judge_stories: 300
fit_stories: 200
ablate_K: [5, 15, 10]  # the last is their control, on as few stories
ablation_stories: 2500

plus_history: 10
rule_sets: 16
candidates: 16
steer_kanji: 30
