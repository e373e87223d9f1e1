"""Loads a chat model's weights onto the CPU or the GPUs."""

import logging
from typing import Any

from dj_resources.compute import Compute
from dj_resources.errors import UserError

MAX_WEIGHTS_SHARE = 0.75
"""The share of a GPU's free memory that the weights may take. Batches need the rest."""
OUT_OF_MEMORY_PHRASES = ("out of memory", "can't allocate memory", "Invalid buffer size")
"""The last is what MPS says of a tensor that is larger than any buffer it can make."""

logger = logging.getLogger(__name__)


def load_replicas(source: str, revision: str | None, compute: Compute, reads_images: bool = False) -> list[Any]:
    """Load one copy of the model on each device. If it is too large for one GPU, spread a single copy over them all."""
    import transformers

    auto_class = transformers.AutoModelForImageTextToText if reads_images else transformers.AutoModelForCausalLM
    dtype = compute.torch_dtype()
    replicas = [
        auto_class.from_pretrained(source, revision=revision, dtype=dtype, **placement).eval()
        for placement in _choose_placements(source, revision, compute, auto_class)
    ]
    _check_offloading(replicas[0], source)
    return replicas


def _check_offloading(model: Any, source: str) -> None:
    """transformers leaves on disk the layers that the GPUs have no room for, and reads them again for every token."""
    if "disk" not in getattr(model, "hf_device_map", {}).values():
        return
    if model.device.type == "meta":  # Not even the first layer is on a device, so the prompt has nowhere to go.
        raise UserError(f"{source} does not fit in memory. Give compute.device more, or serve it.")
    logger.warning(
        "%s does not fit in memory, so part of it is read from disk for every token, which is very slow."
        " Give compute.device more, or serve it.",
        source,
    )


def _choose_placements(source: str, revision: str | None, compute: Compute, auto_class: Any) -> list[dict[str, Any]]:
    """Return, for each copy of the model, the arguments of `from_pretrained` that say where it goes."""
    import torch

    devices = compute.torch_devices()
    if len(devices) > 1 and devices[0].startswith("cuda"):
        weight_bytes = _count_parameters(source, revision, auto_class) * compute.torch_dtype().itemsize
        free_bytes_by_gpu = {torch.device(device).index: torch.cuda.mem_get_info(device)[0] for device in devices}
        if weight_bytes > MAX_WEIGHTS_SHARE * min(free_bytes_by_gpu.values()):
            return [{"device_map": "balanced", "max_memory": free_bytes_by_gpu}]
    return [{"device_map": device} for device in devices]


def _count_parameters(source: str, revision: str | None, auto_class: Any) -> int:
    import torch
    from transformers import AutoConfig

    with torch.device("meta"):  # Tensors on this device have a shape, and take no memory.
        config = AutoConfig.from_pretrained(source, revision=revision)
        return int(auto_class.from_config(config).num_parameters())


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether torch ran out of memory. It goes by the message, since CUDA, MPS and the CPU share no class."""
    return any(phrase in str(error) for phrase in OUT_OF_MEMORY_PHRASES)
