"""Tiny random models of many families, and the plain ways of using them that kmem is compared with."""

from functools import cache

import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VOCABULARY = 96
SIZE = {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZE |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.2}
GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "original_max_position_embeddings": 16}
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}

# The tree serves these.
FAST = {
    "llama": ("llama", GROUPED),
    "llama3 rope": ("llama", GROUPED | {"rope_parameters": LLAMA3 | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}}),
    "mistral": ("mistral", GROUPED),
    "qwen2": ("qwen2", GROUPED),
    "qwen3": ("qwen3", GROUPED),
    "smollm3": ("smollm3", GROUPED),
    "gemma": ("gemma", GROUPED),
    "olmo2": ("olmo2", GROUPED),
    "phi": ("phi", {"intermediate_size": 48}),
    "gpt2": ("gpt2", {}),
    "gpt_neox": ("gpt_neox", {"intermediate_size": 48}),
}
# It would get these wrong.
SLOW = {
    "sliding window": ("mistral", GROUPED | {"sliding_window": 4}),
    "soft caps": ("gemma2", GROUPED | {"sliding_window": 4, "final_logit_softcapping": 2.0}),
    "scaled logits": ("granite", GROUPED | {"logits_scaling": 4.0}),
    "alibi": ("bloom", {}),
    "long rope": ("phi3", GROUPED | {"rope_parameters": LONGROPE, "original_max_position_embeddings": 12}),
    "recurrent": ("mamba", {"state_size": 4}),
}
ADAPTERS = {
    "lora": lambda: LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False, lora_dropout=0.3),
    "dora": lambda: LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False, use_dora=True),
    "head": lambda: LoraConfig(r=4, target_modules=["q_proj", "lm_head"], init_lora_weights=False),
    "prompt": lambda: PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
}


def new(family, adapter=None):
    torch.manual_seed(0)
    kind, settings = (FAST | SLOW)[family]
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SIZE, **settings))
    for name, weight in model.named_parameters():  # these start as ones and zeros, which would hide a mistake
        if "norm" in name or name.endswith("bias"):
            weight.data += 0.2 * torch.randn_like(weight)
    return (get_peft_model(model, ADAPTERS[adapter]()) if adapter else model).to(DEVICE).eval()


model = cache(new)


def plain_score(model, prompt, continuation):
    """One sequence through the model's own forward pass."""
    ids = torch.tensor([[*prompt, *continuation]], device=model.device)
    logits = model(input_ids=ids[:, :-1]).logits[0, -len(continuation) :].float()
    return logits.log_softmax(1).gather(1, ids[0, len(prompt) :, None]).sum()
