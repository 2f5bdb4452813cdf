"""Selection of the torch device, and of the numeric precision for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from featurestore.utils.errors import ArgumentError, DeviceError
from featurestore.utils.gpu_discovery import GpuInfo, format_install_instructions, list_nvidia_gpus

PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
INT8 = "int8"
"""Not in `PRECISIONS`: quantization changes the embeddings, so it defines a separate backbone."""


@dataclass(frozen=True)
class Runtime:
    """The device on which a model runs, and its precision: a key of `PRECISIONS`, or `INT8`."""

    device: torch.device
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the activations."""
        return torch.float32 if self.precision == INT8 else PRECISIONS[self.precision]

    @property
    def memory_format(self) -> torch.memory_format:
        """Channels-last, which is faster for convolutions, unless on MPS, which cannot train it."""
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """Run the block's torch operations in this precision."""
        if self.dtype != torch.float32:
            with torch.autocast(self.device.type, self.dtype):
                yield
        elif self.device.type == "cuda":
            # From Ampere on, fp32 convolutions default to TF32, which has the mantissa of fp16.
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                yield
        else:
            yield

    def __str__(self) -> str:
        is_cuda = self.device.type == "cuda"
        name = torch.cuda.get_device_name(self.device) if is_cuda else self.device
        return f"{name}, {self.precision}"


def choose_runtime(device: str | None = None, precision: str | None = None) -> Runtime:
    """Validate `device` and `precision`, and choose the fastest for one that is None.

    Raises:
        ArgumentError: `device` or `precision` is not a valid name.
        DeviceError: The device is unavailable.
    """
    torch_device = choose_device(device)
    if precision is None:
        precision = _choose_precision(torch_device)
    if precision not in PRECISIONS:
        raise ArgumentError(f"`precision` must be 'fp32', 'fp16' or 'bf16', got {precision!r}.")
    return Runtime(torch_device, precision)


def create_int8_runtime() -> Runtime:
    """Return the CPU runtime for quantized backbones, or raise `DeviceError` if unsupported."""
    if not _has_int8():
        raise DeviceError(
            "The precision 'int8' requires an Intel or AMD processor with AVX2. "
            'Pass `precision="fp32"`.'
        )
    return Runtime(torch.device("cpu"), INT8)


def is_int8_faster(device: str | None) -> bool:
    """Return whether `device` is a CPU that supports int8 and would otherwise run fp32."""
    return choose_runtime(device) == Runtime(torch.device("cpu"), "fp32") and _has_int8()


def choose_device(name: str | None = None) -> torch.device:
    """Return the device `name`, or the fastest available one if `name` is None or "auto".

    Raises:
        ArgumentError: `name` is not a torch device string.
        DeviceError: The device is unavailable, or the machine has a GPU that PyTorch cannot use.
            A silent fallback to the CPU would make a job many times slower.
    """
    default_type = _get_default_device_type()
    is_automatic = name in (None, "auto")
    try:
        device = torch.device(default_type if is_automatic else str(name))
    except RuntimeError:
        raise ArgumentError(
            f"`device` must be 'cpu', 'cuda', 'cuda:N' or 'mps', got {name!r}."
        ) from None
    is_cuda = device.type == "cuda"
    if default_type == "cpu" and (is_automatic or is_cuda) and (gpus := list_nvidia_gpus()):
        raise _build_unsupported_gpu_error(gpus[0])
    is_index_out_of_range = is_cuda and (device.index or 0) >= torch.cuda.device_count()
    if is_index_out_of_range or device.type not in ("cpu", default_type):
        raise DeviceError(f'PyTorch finds no device {name!r} on this machine. Pass `device="cpu"`.')
    if is_cuda:
        _validate_gpu(device)
    return device


def choose_device_or_cpu(name: str | None) -> str:
    """Return `name` or the fastest usable device, for a small job that a CPU finishes quickly."""
    try:
        return name or str(choose_device(None))
    except DeviceError:
        return "cpu"


def _get_default_device_type() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.mps.is_available() else "cpu"


def _choose_precision(device: torch.device) -> str:
    if device.type == "cuda":
        # Every GPU has fp16, whose mantissa is longer. The V100 and the T4 only emulate bf16.
        return "fp16"
    return "bf16" if device.type == "cpu" and _has_native_bf16() else "fp32"


def _has_native_bf16() -> bool:
    """Return whether the CPU has bf16 instructions. Emulated bf16 is slower than fp32."""
    capabilities = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    # ONEDNN_MAX_CPU_ISA can disable the instructions for oneDNN, which runs the kernels.
    return bool(capabilities.get("avx512_bf16") and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _has_int8() -> bool:
    has_avx2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return has_avx2 and torch.backends.mkldnn.is_available()


def _validate_gpu(device: torch.device) -> None:
    """Run one kernel: PyTorch reports a GPU as available even if it has no kernels for it."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        gpu_name = torch.cuda.get_device_name(device)
        cause = str(error).partition("\n")[0]
        if "kernel image" in cause:
            raise _build_unsupported_gpu_error(GpuInfo(gpu_name, "")) from None
        raise DeviceError(
            f"The GPU {gpu_name!r} failed to run a test kernel ({cause}). Stop other processes "
            'that use it, or pass `device="cpu"`.'
        ) from None


def _build_unsupported_gpu_error(gpu: GpuInfo) -> DeviceError:
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    driver = f" with driver {gpu.driver}" if gpu.driver else ""
    return DeviceError(
        f"PyTorch {torch.__version__}, built {build}, cannot use this machine's {gpu.name}"
        f"{driver}. {format_install_instructions(gpu)}"
    )
