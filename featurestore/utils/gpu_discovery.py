"""The NVIDIA GPUs that the driver reports, whether or not PyTorch can use them."""

import os
import subprocess
import sys
from typing import NamedTuple

_MIN_DRIVER_BY_BUILD = {"cu126": 525, "cu130": 580}
_BLACKWELL_COMPUTE_CAPABILITY = 10
_QUERY_TIMEOUT_SECONDS = 20


class GpuInfo(NamedTuple):
    """A GPU's model name, and its driver's version, which is "" if unknown."""

    name: str
    driver: str


def list_nvidia_gpus() -> list[GpuInfo]:
    """Return the GPUs: none if there is no driver, or if CUDA_VISIBLE_DEVICES hides them all."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return []
    rows = (line.rpartition(", ") for line in _query_nvidia_smi("name,driver_version"))
    return [GpuInfo(name, driver) for name, _, driver in rows if name and driver[:1].isdigit()]


def format_install_instructions(gpu: GpuInfo) -> str:
    """Return the commands that install a PyTorch build for `gpu`."""
    build = _choose_torch_build()
    min_driver = _MIN_DRIVER_BY_BUILD[build]
    action = "Run"
    if gpu.driver and int(gpu.driver.partition(".")[0]) < min_driver:
        action = f"Update the driver to {min_driver} or later, and run"
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return (
        f'{action} these commands, or pass `device="cpu"`:\n'
        f"  {python} -m pip install --upgrade pip\n"
        f"  {python} -m pip install --force-reinstall "
        f'"torch<2.15" torchvision --index-url https://download.pytorch.org/whl/{build}'
    )


def _choose_torch_build() -> str:
    """Prefer CUDA 12.6, which supports every GPU from Maxwell to Hopper, and more drivers."""
    # A separate query, because an old driver rejects any query that includes this field.
    capabilities = _query_nvidia_smi("compute_cap")
    major_version = capabilities[0].partition(".")[0] if capabilities else ""
    is_blackwell = major_version.isdigit() and int(major_version) >= _BLACKWELL_COMPUTE_CAPABILITY
    return "cu130" if is_blackwell else "cu126"


def _query_nvidia_smi(fields: str) -> list[str]:
    """Return one line of `fields` for each GPU, or no lines if the query fails."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        process = subprocess.run(
            command, capture_output=True, text=True, timeout=_QUERY_TIMEOUT_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return process.stdout.strip().splitlines()
