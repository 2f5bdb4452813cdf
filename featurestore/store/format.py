"""The dataset paths, attributes and data types of a store file."""

import json
from dataclasses import asdict, dataclass, field
from enum import IntEnum
from pathlib import Path
from urllib.parse import quote

import h5py
import numpy as np

from featurestore.backbones.spec import Identity
from featurestore.posts.schema import KEY_COLUMNS
from featurestore.utils.errors import CorruptFileError, FormatVersionError, format_list
from featurestore.utils.hashing import hash_bytes

FORMAT_NAME = "disaster-mmsa store"
FORMAT_VERSION = 2
HASH_DTYPE = np.dtype("S32")
PRECOMPUTED = "precomputed"
"""The `Identity.preprocessing` of a group that `add_vectors` wrote."""
# h5py raises any of these for a corrupt file, depending on which bytes changed.
HDF5_ERRORS = (
    OSError,
    KeyError,
    RuntimeError,
    OverflowError,
    ValueError,
    TypeError,
    AttributeError,
)


class Status(IntEnum):
    """The state of one row in one backbone's group.

    Attributes:
        ABSENT: The row has no input of this modality, or was not extracted.
        PRESENT: The row has an embedding.
        FAILED: Extraction failed. The next `extract` retries the row.
    """

    ABSENT = 0
    PRESENT = 1
    FAILED = 2


@dataclass
class GroupInfo:
    """The metadata of one backbone's group.

    Attributes:
        name: The backbone's name, with its variant if it has one.
        identity: The settings that determine the embeddings.
        weights: The repository and revision of the weights, or their file name.
        runtimes: Each device, precision and decoder that computed rows.
        dim: The embedding dimension.
        rows: The number of rows with an embedding.
        failed: The number of failed rows.
        state: A hash of settings that may affect the embeddings. If it changes, `extract`
            recomputes a few rows and compares them.
    """

    name: str
    identity: Identity
    weights: str
    runtimes: list[str] = field(default_factory=list)
    dim: int = 0
    rows: int = 0
    failed: int = 0
    state: str = ""

    @property
    def modality(self) -> str:
        """Either "image" or "text"."""
        return self.identity.modality

    def compute_digest(self) -> str:
        """Return the hash of the name and identity, which names the group's checkpoints."""
        identity = asdict(self.identity)
        if not identity["configuration"]:  # Checkpoints from before this field stay valid.
            del identity["configuration"]
        return hash_bytes(json.dumps([self.name, identity]).encode())


def validate_format(file: h5py.File, path: Path) -> None:
    """Raise an error unless `file` is a store of a supported format version."""
    if str(file.attrs.get("format")) != FORMAT_NAME:
        raise CorruptFileError(
            f"{path} is an HDF5 file, but not a feature store: its 'format' attribute is not "
            f"{FORMAT_NAME!r}. Check the path."
        )
    validate_format_version(file, path)


def validate_format_version(file: h5py.File, path: Path) -> None:
    """Raise FormatVersionError if a later release wrote `file`."""
    version = file.attrs.get("format_version", 0)
    if version > FORMAT_VERSION:
        raise FormatVersionError(
            f"{path} has format_version={version}; this release supports up to {FORMAT_VERSION}. "
            "Upgrade disaster-mmsa."
        )


def build_corruption_error(path: Path, dataset_paths: list[str]) -> CorruptFileError:
    """Return the error for a store whose `dataset_paths` fail their checksums."""
    hint = "Copy the file again or restore a backup"
    if all(dataset_path.startswith("/backbones/") for dataset_path in dataset_paths):
        hint += ", or drop that backbone (mmsa drop STORE BACKBONE) and extract it again"
    return CorruptFileError(
        f"{path} is corrupt, truncated or changed by another program, in "
        f"{format_list(dataset_paths)}. {hint}."
    )


def get_group_path(name: str) -> str:
    return f"/backbones/{_escape_link_name(name)}"


def get_column_path(name: str) -> str:
    return f"/posts/{_escape_link_name(name)}"


def get_ledger_path(name: str) -> str:
    return f"/ledger/{name}"


def get_removals_path(name: str) -> str:
    return f"/removals/{name}"


def read_group_info(group: h5py.Group) -> GroupInfo:
    status = group["status"][()]
    attributes = {"configuration": "", "state": "", **group.attrs}  # Format 1 lacks these two.
    return GroupInfo(
        name=attributes["name"],
        identity=Identity(**{name: attributes[name] for name in Identity.__annotations__}),
        weights=attributes["weights"],
        runtimes=json.loads(attributes["runtimes"]),
        state=attributes["state"],
        dim=group["vectors"].shape[1],
        rows=int(np.count_nonzero(status == Status.PRESENT.value)),
        failed=int(np.count_nonzero(status == Status.FAILED.value)),
    )


def get_output_datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """Return the datasets that the backbone computed: "vectors", and extras such as "truncated"."""
    return {name: group[name] for name in group if name not in (*KEY_COLUMNS, "status", "error")}


def _escape_link_name(name: str) -> str:
    return "%2E" if name == "." else quote(name, safe="@:+ ")
