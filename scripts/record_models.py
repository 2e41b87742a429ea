#!/usr/bin/env python3
"""Makes the tiny random models that the tests of `crates/models` load, and records what `transformers` computes.

pip install torch transformers peft gguf pillow torchvision
scripts/record_models.py
"""

import functools
import shutil
from pathlib import Path
from typing import Any

import gguf
import peft
import tokenizers
import torch
import transformers as hf
from safetensors.torch import save_file
from torch.nn import functional

FOLDER = Path(__file__).parent.parent / "crates/models/tests/data"
STEPS = 5
NEW_TOKENS = 12
CLASSES = {
    "causal": hf.AutoModelForCausalLM,
    "embedding": hf.AutoModel,
    "text": hf.AutoModelForSequenceClassification,
    "token": hf.AutoModelForTokenClassification,
    "t5": hf.AutoModelForSeq2SeqLM,
    "whisper": hf.AutoModelForSpeechSeq2Seq,
    "image": hf.AutoModelForImageClassification,
}
TEMPLATE = """{% for message in messages %}
  {% if message.role == "tool" %}{{ raise_exception("no tools") }}{% endif %}
<s>{{ message.role }}: {{ message.content.strip() }}</s>
{% endfor %}
{% if add_generation_prompt %}<s>assistant: {% endif %}"""

Tensors = dict[str, torch.Tensor]


def load(task: str, folder: Path) -> Any:
    model = CLASSES[task].from_pretrained(folder, dtype=torch.float32).eval()
    if task == "whisper":
        # These are fixed sinusoids. The model's constructor freezes them, but loading forgets that.
        model.model.encoder.embed_positions.requires_grad_(False)
    return model


def inputs_for(task: str, model: Any, folder: Path, rows: int, length: int) -> Tensors:
    """A random batch whose last row is padded, with labels."""
    torch.manual_seed(0)
    config = model.config
    if task == "image":
        pictures = functional.interpolate(torch.rand(rows, 3, 9, 9), size=(length, length * 5 // 4), mode="bilinear")
        pictures = (pictures * 255).to(torch.uint8)
        pixels = hf.AutoImageProcessor.from_pretrained(folder)(list(pictures), return_tensors="pt").pixel_values
        labels = torch.randint(config.num_labels, (rows,))
        return {"picture": pictures[0], "preprocessed": pixels[0].clone(), "pixel_values": pixels, "labels": labels}
    tokens = torch.randint(5, min(config.vocab_size, 5000), (rows, length))
    if task == "whisper":
        time = torch.arange(config.max_source_positions * 240) / 16000
        samples = torch.stack([(time * (900 + 500 * row) * (1 + time)).sin() * 0.3 for row in range(rows)])
        prompt = torch.tensor([config.decoder_start_token_id])
        return {"samples": samples + 0.01 * torch.randn_like(samples), "labels": tokens, "prompt": prompt}
    mask = torch.ones_like(tokens)
    mask[-1, length * 3 // 4 :] = 0
    inputs = {"input_ids": tokens.masked_fill(mask == 0, config.pad_token_id or 0), "attention_mask": mask}
    if getattr(config, "type_vocab_size", 1) > 1:
        inputs["token_type_ids"] = (torch.arange(length) > length // 2).long().repeat(rows, 1)
    if task == "embedding":
        return inputs | {"labels": torch.randn(rows, config.hidden_size)}
    if task == "text":
        return inputs | {"labels": torch.randn(rows, 1) if config.num_labels == 1 else tokens[:, 0] % config.num_labels}
    labels = {
        "t5": tokens[:, : length // 2].flip(1).contiguous(),
        "token": (tokens % config.num_labels).masked_fill(mask == 0, -100),
    }
    return inputs | {"labels": labels.get(task, tokens.masked_fill(mask == 0, -100))}


@functools.cache
def extractor_of(folder: Path) -> Any:
    return hf.AutoFeatureExtractor.from_pretrained(folder)


def arguments_for(task: str, inputs: Tensors, folder: Path) -> Tensors:
    if task == "whisper":
        return dict(extractor_of(folder)(inputs["samples"].numpy(), sampling_rate=16000, return_tensors="pt"))
    return {
        key: inputs[key] for key in ["input_ids", "attention_mask", "token_type_ids", "pixel_values"] if key in inputs
    }


def forward(task: str, model: Any, arguments: Tensors, labels: torch.Tensor) -> torch.Tensor:
    extra: dict[str, Any] = {"decoder_input_ids": labels} if task in ["t5", "whisper"] else {}
    outputs: torch.Tensor = model(**arguments, **extra)[0]
    return outputs


def loss(task: str, model: Any, arguments: Tensors, labels: torch.Tensor) -> torch.Tensor:
    if task == "embedding":
        return functional.mse_loss(model(**arguments)[0][:, 0], labels)
    value: torch.Tensor = model(**arguments, labels=labels).loss
    return value


def greedy(task: str, model: Any, arguments: Tensors, inputs: Tensors) -> torch.Tensor:
    """The likeliest tokens, each from a whole pass without a cache or padding in front."""

    def continued(tokens: torch.Tensor, key: str, others: Tensors) -> torch.Tensor:
        for _ in range(NEW_TOKENS):
            logits = model(**{key: tokens}, **others).logits
            tokens = torch.cat([tokens, logits[:, -1:].argmax(-1)], 1)
        return tokens[:, -NEW_TOKENS:]

    if task == "causal":
        rows = zip(inputs["input_ids"], inputs["attention_mask"], strict=True)
        return torch.cat([continued(tokens[mask == 1][None], "input_ids", {}) for tokens, mask in rows])
    start = torch.full((len(inputs["labels"]), 1), model.config.decoder_start_token_id)
    return continued(start, "decoder_input_ids", arguments)


def record(task: str, model: Any, folder: Path, inputs: Tensors, lr: float, path: Path) -> None:
    """Writes the inputs, the outputs, the greedy tokens and the losses of a fine-tuning without dropout."""
    arguments = arguments_for(task, inputs, folder)
    with torch.no_grad():
        results = {"outputs": forward(task, model, arguments, inputs["labels"])}
        if task in ["causal", "embedding", "token"]:
            results["outputs"][inputs["attention_mask"] == 0] = 0
        if task in ["causal", "t5", "whisper"]:
            results["greedy"] = greedy(task, model, arguments, inputs)
    optimizer = torch.optim.SGD(model.train("batch_statistics" in inputs).parameters(), lr, momentum=0.9)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        losses.append(loss(task, model, arguments, inputs["labels"]))
        torch.autograd.backward(losses[-1])
        optimizer.step()
    results |= {"losses": torch.stack(losses).detach(), "lr": torch.tensor(lr, dtype=torch.float64)}
    save_file({name: tensor.contiguous() for name, tensor in (inputs | results).items()}, path, {"task": task})


def tiny_models() -> dict[str, tuple[str, Any]]:
    sizes: dict[str, Any] = dict(
        vocab_size=40, hidden_size=8, intermediate_size=12, num_hidden_layers=2, num_attention_heads=2
    )
    decoder = sizes | dict(num_attention_heads=4, num_key_value_heads=2, head_dim=8, max_position_embeddings=64)
    wide = decoder | dict(vocab_size=259, hidden_size=32, intermediate_size=32, bos_token_id=0, eos_token_id=1)
    stretched = dict(rope_theta=100.0, factor=4.0, original_max_position_embeddings=16)
    llama3 = stretched | dict(rope_type="llama3", low_freq_factor=0.5, high_freq_factor=2.0)
    t5: dict[str, Any] = dict(
        vocab_size=40, d_model=8, d_kv=4, d_ff=12, num_layers=2, num_heads=3, decoder_start_token_id=0
    )
    t5 |= dict(relative_attention_num_buckets=8, relative_attention_max_distance=12)
    parts = dict(layers=2, attention_heads=2, ffn_dim=12)
    whisper: dict[str, Any] = {f"{side}_{key}": size for side in ["encoder", "decoder"] for key, size in parts.items()}
    whisper |= dict(vocab_size=40, d_model=8, num_mel_bins=10, max_source_positions=50, max_target_positions=32)
    whisper |= dict(
        pad_token_id=0, bos_token_id=1, eos_token_id=1, decoder_start_token_id=2, begin_suppress_tokens=None
    )
    resnet: dict[str, Any] = dict(embedding_size=4, hidden_sizes=[8, 16], depths=[2, 1], num_labels=3)
    positions = sizes | dict(max_position_embeddings=32, num_labels=3)
    distilbert: dict[str, Any] = dict(
        vocab_size=40, dim=8, hidden_dim=12, n_layers=2, n_heads=2, max_position_embeddings=32
    )
    return {
        "llama": ("causal", hf.LlamaConfig(**wide, tie_word_embeddings=True)),
        "llama3": ("causal", hf.LlamaConfig(**decoder, rope_parameters=llama3, attention_bias=True, mlp_bias=True)),
        "mistral": ("causal", hf.MistralConfig(**decoder, sliding_window=5)),
        "qwen2": ("causal", hf.Qwen2Config(**decoder, rope_parameters=stretched | dict(rope_type="yarn"))),
        "qwen3": (
            "causal",
            hf.Qwen3Config(**decoder, rope_parameters=dict(rope_type="linear", factor=2.0, rope_theta=50.0)),
        ),
        "gpt2": (
            "causal",
            hf.GPT2Config(vocab_size=40, n_embd=8, n_layer=2, n_head=2, n_positions=32, bos_token_id=0, eos_token_id=0),
        ),
        "bert": ("embedding", hf.BertConfig(**positions)),
        "bert-text": ("text", hf.BertConfig(**positions | dict(num_labels=1))),
        "bert-token": ("token", hf.BertConfig(**positions)),
        "roberta": ("text", hf.RobertaConfig(**positions, type_vocab_size=1)),
        "distilbert": ("text", hf.DistilBertConfig(**distilbert)),
        "t5": ("t5", hf.T5Config(**t5)),
        "flan-t5": ("t5", hf.T5Config(**t5, feed_forward_proj="gated-gelu", tie_word_embeddings=False)),
        "whisper": ("whisper", hf.WhisperConfig(**whisper)),
        "resnet": ("image", hf.ResNetConfig(**resnet)),
        "resnet-basic": ("image", hf.ResNetConfig(**resnet, layer_type="basic")),
        "vit": ("image", hf.ViTConfig(**sizes, image_size=16, patch_size=8, num_labels=3)),
    }


def save_tiny(task: str, config: Any, folder: Path) -> None:
    torch.manual_seed(0)
    model = CLASSES[task].from_config(config)
    # The usual zeros, ones and tiny weights would hide a swapped or missing parameter.
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.copy_(
                tensor + 0.4 * torch.rand_like(tensor) if tensor.dim() == 1 else 0.3 * torch.randn_like(tensor)
            )
    model.to(torch.bfloat16).save_pretrained(folder)
    if task == "whisper":
        hf.WhisperFeatureExtractor(feature_size=config.num_mel_bins, chunk_length=1).save_pretrained(folder)
    elif config.model_type == "resnet":
        hf.ConvNextImageProcessor(size={"shortest_edge": 16}, crop_pct=0.875).save_pretrained(folder)
    elif config.model_type == "vit":
        hf.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)


def add_companions(folder: Path) -> None:
    """Gives the tiny Llama a tokenizer of bytes, a copy in GGUF, and an adapter with its logits."""
    words = ["<s>", "</s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "ch"]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({word: id for id, word in enumerate(words)}, [("c", "h")]))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    special: dict[str, Any] = dict(bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE)
    hf.PreTrainedTokenizerFast(tokenizer_object=inner, **special).save_pretrained(folder)

    model = load("causal", folder)
    writer = gguf.GGUFWriter(folder.with_suffix(".gguf"), "llama")
    sizes = {"block_count": 2, "context_length": 64, "embedding_length": 32, "feed_forward_length": 32}
    for key, size in (sizes | {"attention.head_count": 4, "attention.head_count_kv": 2}).items():
        writer.add_uint32(f"llama.{key}", size)
    writer.add_layer_norm_rms_eps(model.config.rms_norm_eps)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(words)
    writer.add_token_types([3, 3] + [1] * 257)
    writer.add_token_merges(["c h"])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(1)
    writer.add_chat_template(TEMPLATE)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for key, param in model.named_parameters():
        weight = param.detach()
        if "q_proj" in key or "k_proj" in key:
            weight = weight.unflatten(0, (-1, 2, 4)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(key, [".weight"]), (weight.half() if weight.dim() == 2 else weight).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()

    options = peft.LoraConfig(r=2, lora_alpha=6, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(model, options).eval()
    adapted.peft_config["default"].base_model_name_or_path = "llama"
    adapter = folder.with_name("llama-adapter")
    adapted.save_pretrained(adapter, save_embedding_layers=False)
    (adapter / "README.md").unlink()
    tokens = torch.tensor([[7, 90, 31, 200]])
    save_file({"tokens": tokens, "logits": adapted(tokens).logits.detach()}, adapter / "logits.safetensors")


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name, (task, config) in tiny_models().items():
        folder = FOLDER / name
        save_tiny(task, config, folder)
        model = load(task, folder)
        inputs = inputs_for(task, model, folder, rows=2, length=24 if task == "image" else 8)
        inputs |= {"batch_statistics": torch.tensor(True)} if task == "image" else {}
        record(task, model, folder, inputs, 1e-3 if task == "image" else 1e-2, folder / "recording.safetensors")
    add_companions(FOLDER / "llama")


if __name__ == "__main__":
    main()
