"""Tiny models with random weights, in the layout of those that tests cannot download."""

import json
import shutil
from pathlib import Path

from kmem.backends import classifier, hub


def make_luar(folder, width=16, seed=0):
    """A folder that loads as LUAR, narrow, but with the real tokenizer. Returns its path as text."""
    import torch
    from safetensors.torch import save_file
    from transformers import RobertaConfig, RobertaModel

    config = RobertaConfig(
        vocab_size=50265,
        hidden_size=width,
        num_hidden_layers=6,
        num_attention_heads=1,
        intermediate_size=32,
        max_position_embeddings=514,
        type_vocab_size=1,
    )
    network = torch.nn.ModuleDict({"transformer": RobertaModel(config), "linear": torch.nn.Linear(width, 512)})
    generator, tensors = torch.Generator().manual_seed(seed), {}
    for name, tensor in network.state_dict().items():
        scale = 0.003 if "_embeddings" in name else 0.1  # so small that LayerNorm's epsilon matters
        tensors[name] = scale * torch.randn(tensor.shape, generator=generator) + ("LayerNorm.weight" in name)
    tensors["transformer.embeddings.position_ids"] = torch.arange(514)[None]  # as older checkpoints have

    Path(folder).mkdir(parents=True, exist_ok=True)
    save_file(tensors, Path(folder, "model.safetensors"))
    Path(folder, "config.json").write_text(json.dumps({"model_type": "LUAR", "embedding_size": 512}))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(Path(hub.locate("distilbert/distilroberta-base").folder, name), Path(folder, name))
    return str(folder)


LLAMA_TEMPLATE = (  # its quirks: an unasked system block, today's date, and trimmed messages
    "{{ bos_token }}<|start_header_id|>system<|end_header_id|>\n\nCutting Knowledge Date: December 2023\n"
    "Today Date: {{ date_string if date_string is defined else strftime_now('%d %b %Y') }}\n\n<|eot_id|>"
    "{% for m in messages %}"
    "<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content | trim }}<|eot_id|>"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)


def make_llama(folder):
    """A tiny Llama with Llama 3.2's quirks: no pad token, an added BOS, and sampling by default."""
    import pandas as pd
    import torch
    from tokenizers import ByteLevelBPETokenizer, processors
    from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    from kmem.corpus import splits
    from kmem.prompts import Template

    special = ["<|begin_of_text|>", "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    bpe, texts = ByteLevelBPETokenizer(), [*pd.read_csv(splits.SAMPLE).story, *[Template.load("long").text] * 9]
    bpe.train_from_iterator(texts, vocab_size=3072, min_frequency=1, special_tokens=special, show_progress=False)
    bpe.post_processor = processors.TemplateProcessing(f"{special[0]} $A", special_tokens=[(special[0], 0)])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, bos_token=special[0], eos_token=special[4], chat_template=LLAMA_TEMPLATE
    )
    torch.manual_seed(0)
    size = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, max_position_embeddings=8192, **size)
    model = LlamaForCausalLM(config)
    model.model.embed_tokens.weight.data[:, 0] = 0.02  # with the next line, stories come to an end
    model.lm_head.weight.data[4, 0] = 1.0
    model.generation_config = GenerationConfig(do_sample=True, temperature=0.6, top_p=0.9, eos_token_id=[1, 4])
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def make_hub(folder):
    """A Hugging Face cache whose every model is tiny. Returns the variables that select it, offline."""
    import torch
    from transformers import AutoTokenizer, RobertaConfig, RobertaForSequenceClassification, RobertaModel

    from kmem.evaluation import bertscore

    tokenizer = AutoTokenizer.from_pretrained(hub.locate("distilbert/distilroberta-base").folder)
    layers, variables = (dict(bertscore.MODELS.values()), {"HF_HUB_CACHE": str(folder), "HF_HUB_OFFLINE": "1"})
    for name in hub.REVISIONS:
        place = in_hub(variables, name)
        if "SmolLM" in name:
            make_llama(place)
            continue
        torch.manual_seed(0)
        size = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "max_position_embeddings": 514}
        if name == classifier.ENCODER:
            size["hidden_size"] = classifier.WIDTH
        config = RobertaConfig(num_hidden_layers=layers.get(name, 1), id2label={0: "entailment", 1: "other"}, **size)
        model = (RobertaForSequenceClassification if "toxic" in name or "deberta" in name else RobertaModel)(config)
        if "toxic" in name:
            model.classifier.out_proj.bias.data -= 5
        model.save_pretrained(place)
        tokenizer.save_pretrained(place)
    return variables


def in_hub(variables, name, alias=""):
    """A tiny model's folder. Under an alias, its revision cannot be taken for the real model's."""
    name = name.partition("@")[0]
    snapshots = Path(variables["HF_HUB_CACHE"], f"models--{name.replace('/', '--')}", "snapshots")
    if alias and not (snapshots / alias).exists():
        (snapshots / alias).symlink_to(hub.REVISIONS[name])
    return str(snapshots / (alias or hub.REVISIONS[name]))
