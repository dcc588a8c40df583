# The paper's models and settings. It needs one 48 GB GPU, access to Llama, and OPENAI_API_KEY. It costs money.
profile: paper
corpus: koohii
block_learners: 0

moderation: omni-moderation-latest
moderation_url: https://api.openai.com/v1

lm1: meta-llama/Llama-3.2-3B-Instruct
prompt: long
lora_rank: 128
lora_alpha: 256
lora_dropout: 0.2
learning_rate: 1.0e-5
max_new_tokens: 180
iterations: 5  # early stopping ends it sooner; the paper stopped after two

lm2: gpt-5.4  # the paper's GPT-4o is shut down from 2027-01-14
lm2_url: https://api.openai.com/v1
judge: prometheus-eval/prometheus-7b-v2.0
max_calls: 100000
max_tokens: 60000000

candidates: 16
checked: 3  # each check is a paid call
steer_kanji: 30
planted_stories: 700
