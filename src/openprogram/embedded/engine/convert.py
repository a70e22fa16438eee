"""Turn a publisher's safetensors into a quantised GGUF file, a block of rows at a time."""

import ctypes
import json
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  # it gives NumPy the type bfloat16, without which safetensors cannot read these files
import numpy as np
from gguf import GGMLQuantizationType as Kind
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

_PRE_TOKENIZERS = {"smollm3": "llama-bpe", "llama": "smollm"}
_BLOCK_VALUES = 1 << 19
_THREADS = 4


@dataclass(frozen=True)
class _Tensor:
    name: str
    shape: tuple[int, ...]
    file: Path
    key: str

    @property
    def kind(self) -> Kind:
        if len(self.shape) == 1:
            return Kind.F32
        if self.shape[1] % gguf.QK_K:
            return Kind.Q8_0
        if self.name == "token_embd.weight":
            return Kind.Q6_K
        return Kind.Q8_0 if self.name.endswith(("attn_k.weight", "attn_v.weight")) else Kind.Q4_0


def convert(source: Path, target: Path, on_progress: Callable[[float], None]) -> None:
    """Write the model in the folder `source` to `target`. `on_progress` gets the share that is done."""
    config = _read_json(source / "config.json")
    tensors = list(_list_tensors(source, config))
    writer = gguf.GGUFWriter(target, config["model_type"])
    try:
        _describe_network(writer, config)
        _describe_tokenizer(writer, source, config)
        for tensor in tensors:
            size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, tensor.kind))
            writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, tensor.kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        with ThreadPoolExecutor(_THREADS) as threads:
            for done, tensor in enumerate(tensors, 1):
                writer.write_tensor_data(_quantised_tensor(tensor, config, threads))
                on_progress(done / len(tensors))
    finally:
        writer.close()


def _read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def _list_tensors(source: Path, config: dict[str, Any]) -> Iterator[_Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for file in sorted(source.glob("*.safetensors")):
        try:
            stored = safe_open(file, "numpy")
        except SafetensorError as error:
            raise ValueError(f"{file} is damaged: {error}") from None
        with stored:
            for key in stored.keys():  # noqa: SIM118
                name = names.get_name(key, try_suffixes=(".weight",))
                values = stored.get_slice(key)
                if name is None or values.get_dtype() != "BF16":
                    raise ValueError(f"{file} holds {key} as {values.get_dtype()}, which is not expected")
                yield _Tensor(name, tuple(values.get_shape()), file, key)


def _quantised_tensor(tensor: _Tensor, config: dict[str, Any], threads: ThreadPoolExecutor) -> NDArray[np.uint8]:
    width = tensor.shape[-1]
    height = math.prod(tensor.shape) // width
    head = config["hidden_size"] // config["num_attention_heads"]
    step = max(1, _BLOCK_VALUES // width // head) * head

    def pack(start: int) -> NDArray[np.uint8]:
        count = min(step, height - start)
        with safe_open(tensor.file, "numpy") as stored:  # for each block, or the pages that were read would add up
            values = stored.get_slice(tensor.key)
            block = values[:] if len(tensor.shape) == 1 else values[start : start + count]
        rows = block.astype(np.float32)
        if tensor.name.endswith(("attn_q.weight", "attn_k.weight")):
            # llama.cpp rotates neighbouring rows of a head; the publisher rotates its two halves.
            rows = rows.reshape(-1, 2, head // 2, width).swapaxes(1, 2)
        return _quantise(np.ascontiguousarray(rows.reshape(count, width)), tensor.kind)

    return np.concatenate(list(threads.map(pack, range(0, height, step))))


def _quantise(rows: NDArray[np.float32], kind: Kind) -> NDArray[np.uint8]:
    """The `gguf` package cannot write the K types, so this calls the engine's own quantiser."""
    from xllamacpp import xllamacpp as engine

    packed = np.empty(math.prod(gguf.quant_shape_to_byte_shape(rows.shape, kind)), np.uint8)
    quantize = ctypes.CDLL(engine.__file__).ggml_quantize_chunk
    quantize.argtypes = [
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.c_int64,
        ctypes.c_int64,
        ctypes.c_int64,
        ctypes.c_void_p,
    ]
    quantize(kind, rows.ctypes.data, packed.ctypes.data, 0, *rows.shape, None)
    return packed


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)


def _describe_tokenizer(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    tokenizer = _read_json(source / "tokenizer.json")
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    texts, kinds = zip(*(tokens[number] for number in range(config["vocab_size"])), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_PRE_TOKENIZERS[config["model_type"]])
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    template = _read_json(source / "tokenizer_config.json").get("chat_template")
    writer.add_chat_template(template or (source / "chat_template.jinja").read_text(encoding="utf-8"))
