"""Converts SmolLM2, a Llama in safetensors, to 8-bit GGUF: `to_gguf.py FOLDER OUTPUT`.

It needs only the `gguf` package, where llama.cpp's own converter needs PyTorch.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np

QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


def add_architecture(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def add_tokenizer(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    writer.add_add_bos_token(False)


def read_tensors(path):
    """Each name and tensor. The file is a header's length, the header in JSON, and the data."""
    file = np.memmap(path, mode="r")
    data_start = 8 + int(file[:8].view("<u8")[0])
    header = json.loads(bytes(file[8:data_start]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        assert entry["dtype"] == "BF16"  # the upper half of a float32
        start, end = entry["data_offsets"]
        halves = np.array(file[data_start + start : data_start + end]).view("<u2")
        yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def interleaved(tensor, heads):
    """llama.cpp rotates neighbouring rows of a head, where transformers rotates its two halves."""
    return tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)


def add_tensors(writer, folder, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source_name, tensor in read_tensors(folder / "model.safetensors"):
        if "q_proj" in source_name:
            tensor = interleaved(tensor, config["num_attention_heads"])
        elif "k_proj" in source_name:
            tensor = interleaved(tensor, config["num_key_value_heads"])
        name = names.get_name(source_name, try_suffixes=(".weight",))
        if tensor.ndim == 2:
            quantized = gguf.quants.quantize(tensor, QUANTIZATION)
            writer.add_tensor(name, quantized, raw_dtype=QUANTIZATION)
        else:
            writer.add_tensor(name, tensor)


def convert(folder, output):
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(output, "llama")
    writer.add_name(folder.name)
    add_architecture(writer, config)
    add_tokenizer(writer, folder)
    add_tensors(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(Path(sys.argv[1]), sys.argv[2])
