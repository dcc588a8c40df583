# The study behind docs/beyond.md. Give it after `reference`, with `-p half 1` or `-p half 2`.
lm2: catalogue
evaluate_on: validation
train_stories: 1400
seen_kanji: true
candidates: 12
steer_kanji: 6
