"""Tiny models with random weights, in the layout of those that tests cannot download."""

import json
import shutil
from pathlib import Path

from kmem import hub


def make_luar(folder, width=16, seed=0):
    """A folder that loads as LUAR, with two layers and the real tokenizer. Returns its path as text."""
    import torch
    from safetensors.torch import save_file
    from transformers import RobertaConfig, RobertaModel

    config = RobertaConfig(
        vocab_size=50265,
        hidden_size=width,
        num_hidden_layers=2,
        num_attention_heads=1,
        intermediate_size=32,
        max_position_embeddings=514,
        type_vocab_size=1,
    )
    network = torch.nn.ModuleDict(
        {"transformer": RobertaModel(config), "linear": torch.nn.Linear(width, 512)}
    )
    generator, tensors = torch.Generator().manual_seed(seed), {}
    for name, tensor in network.state_dict().items():
        scale = 0.003 if "_embeddings" in name else 0.1  # so small that LayerNorm's epsilon matters
        tensors[name] = scale * torch.randn(tensor.shape, generator=generator) + ("LayerNorm.weight" in name)
    tensors["transformer.embeddings.position_ids"] = torch.arange(514)[None]  # as older checkpoints have

    Path(folder).mkdir(parents=True, exist_ok=True)
    save_file(tensors, Path(folder, "model.safetensors"))
    Path(folder, "config.json").write_text(json.dumps({"model_type": "LUAR", "embedding_size": 512}))
    for name in ("tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"):
        shutil.copyfile(Path(hub.locate("distilbert/distilroberta-base").folder, name), Path(folder, name))
    return str(folder)
