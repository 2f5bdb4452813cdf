"""Reading files with flipped bits or truncation. A crash or a hang ends the test run itself.

The long run is: FLIPS=2100 pytest -n 0 -s tests/test_corruption.py
"""

import errno
import faulthandler
import os
import pickle
import random
import shutil
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, spawn_mmsa

from featurestore import (
    CorruptFileError,
    FeatureStore,
    FileError,
    InputError,
    add_vectors,
    extract,
    read_checkpoint,
    subset_store,
    verify_store,
)
from featurestore.store.io import checked_file
from mmsa_utils import Model, Results

FORMATS_DIRECTORY = ROOT / "tests" / "formats"
COPY_COUNT = int(os.environ.get("FLIPS", 25))
HANG_TIMEOUT_SECONDS = 120
MAX_MESSAGE_LENGTH = 500


def iter_store_reads(path):
    """Yield separate reads, so that an error in one cannot hide a wrong value from another."""
    store = FeatureStore(path)
    yield store.info
    yield lambda: store.raw_posts.to_dict()
    yield lambda: store.ledger.to_dict()
    for name in store.backbones:
        yield lambda name=name: store.load(name).tobytes()
        yield lambda name=name: store.load_rows(name, np.array([2, 0])).tobytes()
        yield lambda name=name: store.details(name).to_dict()


def iter_model_reads(path):
    model = Model.load(path)
    [head] = model.heads.values()
    yield lambda: (repr(model), head.backbones, head.metadata, model.summary)
    yield lambda: {name: tensor.numpy().tobytes() for name, tensor in head.tensors.items()}


def iter_results_reads(path):
    results = Results.load(path)
    yield lambda: pickle.dumps((results.setting, results.y_true, results.folds, results.runs))
    yield lambda: results.rows.to_dict()


def iter_checkpoint_reads(path):
    yield lambda: {name: tensor.tolist() for name, tensor in read_checkpoint(path).items()}


def flip_bit(content, offset, bit):
    corrupt_content = bytearray(content)
    corrupt_content[offset] ^= 1 << bit
    return corrupt_content


def generate_corrupt_copies(content, copy_count):
    """Yield descriptions and contents. 10% are truncated, and 30% target the file's two ends."""
    rng = random.Random(0)
    metadata_bytes = min(len(content), 12_000)
    for _ in range(copy_count):
        offset = rng.randrange(len(content))
        draw = rng.random()
        if draw < 0.1:
            yield f"truncated at {offset}", content[:offset]
            continue
        if draw < 0.3:
            offset %= metadata_bytes
        elif draw < 0.4:
            offset = -1 - offset % metadata_bytes
        bit = rng.randrange(8)
        yield f"bit {bit} of byte {offset}", flip_bit(content, offset, bit)


def classify_outcome(path, iter_reads, expected_values):
    """Return "changed" if a read gives a wrong value, and otherwise "rejected" or "unchanged"."""
    errors = []
    is_changed = False
    try:
        reads = list(iter_reads(path))
    except InputError as error:
        errors.append(error)
    else:
        is_changed = len(reads) != len(expected_values)
        for read, expected in zip(reads, expected_values, strict=False):
            try:
                is_changed |= read() != expected
            except InputError as error:
                errors.append(error)
    for error in errors:
        assert path.name in str(error)
        assert len(str(error)) < MAX_MESSAGE_LENGTH
    if is_changed:
        return "changed"
    return "rejected" if errors else "unchanged"


def classify_copies(original_path, iter_reads, directory, copies):
    """Return the outcome of each of `copies`, which are (description, content) pairs."""
    expected_values = [read() for read in iter_reads(original_path)]
    path = directory / f"copy{original_path.suffix}"
    outcomes = {}
    for description, content in copies:
        path.write_bytes(content)
        faulthandler.dump_traceback_later(HANG_TIMEOUT_SECONDS, exit=True, file=2)
        try:
            outcomes[description] = classify_outcome(path, iter_reads, expected_values)
        except Exception as error:
            raise AssertionError(f"Unexpected exception for {description}.") from error
        finally:
            faulthandler.cancel_dump_traceback_later()
    print(f"\n{original_path.name}: {dict(Counter(outcomes.values()))}")
    return outcomes


def assert_corruption_is_detected(original_path, iter_reads, directory):
    copies = generate_corrupt_copies(original_path.read_bytes(), COPY_COUNT)
    outcomes = classify_copies(original_path, iter_reads, directory, copies)
    assert [description for description, outcome in outcomes.items() if outcome == "changed"] == []
    assert "rejected" in outcomes.values()


def assert_truncation_is_rejected(original_path, iter_reads, directory, copy_count):
    """Without checksums a flipped bit may change a value, but it never raises another exception."""
    content = original_path.read_bytes()
    copies = [
        ("intact", content),
        ("truncated in the middle", content[: len(content) // 2]),
        *generate_corrupt_copies(content, copy_count),
    ]
    outcomes = classify_copies(original_path, iter_reads, directory, copies)
    assert outcomes["intact"] == "unchanged"
    truncations = [description for description in outcomes if description.startswith("truncated")]
    assert {outcomes[description] for description in truncations} == {"rejected"}


@pytest.fixture
def large_store_path(fake_backbones, path):
    """A store of 300 posts, whose texts and embeddings each fill several checksum blocks."""
    ids = [str(number) for number in range(300)]
    texts = [f"post {number} " + "water " * (number % 60) for number in range(300)]
    extract(pd.DataFrame({"id": ids, "text": texts, "text_label": "neutral"}), path, ["letters"])
    vectors = np.random.default_rng(0).random((300, 128))
    return add_vectors(path, "wide", ids, vectors, modality="text").path


def test_store_corruption_is_detected(large_store_path, tmp_path):
    assert_corruption_is_detected(large_store_path, iter_store_reads, tmp_path)


def test_format_1_store_corruption_is_detected(tmp_path):
    path = FORMATS_DIRECTORY / "store-1-checksums.h5"
    assert_corruption_is_detected(path, iter_store_reads, tmp_path)


def test_model_corruption_is_detected(tmp_path):
    path = tmp_path / "model-2.safetensors"
    Model.load(FORMATS_DIRECTORY / "model-1.safetensors").save(path)
    assert_corruption_is_detected(path, iter_model_reads, tmp_path)


@pytest.mark.parametrize("is_current_format", [False, True])
def test_results_corruption_is_detected(is_current_format, tmp_path):
    path = FORMATS_DIRECTORY / "results-1.npz"
    if is_current_format:
        Results.load(path).save(tmp_path / "results-2.npz")
        path = tmp_path / "results-2.npz"
    assert_corruption_is_detected(path, iter_results_reads, tmp_path)


def test_finetuned_weights_corruption_is_detected(tmp_path):
    path = tmp_path / "weights.pt"
    torch.save({name: torch.arange(999.0) for name in "ab"}, path)
    assert_corruption_is_detected(path, iter_checkpoint_reads, tmp_path)


def test_model_without_checksum_warns_and_rejects_truncation(tmp_path, capsys):
    path = FORMATS_DIRECTORY / "model-1.safetensors"
    assert_truncation_is_rejected(path, iter_model_reads, tmp_path, COPY_COUNT)
    assert "without a checksum" in capsys.readouterr().err


def test_store_without_checksums_warns_and_rejects_truncation(tmp_path, capsys):
    # A copy, because the warning is logged once per path.
    path = Path(shutil.copy(FORMATS_DIRECTORY / "store-1.h5", tmp_path))
    assert_truncation_is_rejected(path, iter_store_reads, tmp_path, COPY_COUNT // 10)
    assert "has no checksums" in capsys.readouterr().err


def test_store_without_checksums_that_hangs_hdf5_is_rejected(tmp_path, monkeypatch):
    content = bytearray((FORMATS_DIRECTORY / "store-1.h5").read_bytes())
    entry_offset = content.index(b"GCOL") + 16
    content[entry_offset : entry_offset + 16] = bytes(16)  # HDF5 loops on a zero-length heap entry.
    path = tmp_path / "copy.h5"
    path.write_bytes(content)
    monkeypatch.setattr(checked_file, "PROBE_TIMEOUT_SECONDS", 1.5)
    with pytest.raises(CorruptFileError, match="corrupt"):
        FeatureStore(path)


def test_process_exits_without_crash_after_rejecting_corrupt_metadata(tmp_path):
    path = tmp_path / "copy.h5"
    # This offset is in the first checksum block, so the read fails inside h5py.File().
    path.write_bytes(flip_bit((FORMATS_DIRECTORY / "store-2.h5").read_bytes(), 200, 0))
    process = spawn_mmsa("info", path)
    assert process.returncode == 1
    assert "is corrupt" in process.stderr
    assert "Traceback" not in process.stderr


def test_corruption_affects_only_rows_in_its_block(large_store_path):
    expected = FeatureStore(large_store_path).load("wide", ["0"])
    with h5py.File(large_store_path) as file:
        last_row_offset = file["backbones/wide/vectors"].id.get_offset() + 299 * 512
    large_store_path.write_bytes(flip_bit(large_store_path.read_bytes(), last_row_offset, 0))
    assert np.array_equal(FeatureStore(large_store_path).load("wide", ["0"]), expected)
    with pytest.raises(CorruptFileError, match=r"/backbones/wide/vectors.*mmsa drop"):
        FeatureStore(large_store_path).load("wide", ["299"])


@pytest.mark.parametrize("format_version", [1, 2])
def test_h5py_edit_is_rejected_until_checksums_are_deleted(format_version, request, tmp_path):
    if format_version == 1:
        path = shutil.copy(FORMATS_DIRECTORY / "store-1-checksums.h5", tmp_path)
    else:
        path = request.getfixturevalue("large_store_path")
    with h5py.File(path, "r+") as file:
        file["posts/text"][0] = "edited"
    with pytest.raises(CorruptFileError, match="changed by another program"):
        FeatureStore(path).column("text")
    with h5py.File(path, "r+") as file:
        del file["checksums"]
    copy = subset_store(path, tmp_path / "copy.h5")
    verify_store(copy)
    assert copy.posts["text"][0] == "edited"


def test_io_error_is_not_reported_as_corruption(large_store_path, monkeypatch):
    preadv = os.preadv
    calls = []
    failing_call_number = None

    def read_or_fail(*arguments):
        calls.append(None)
        if len(calls) == failing_call_number:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return preadv(*arguments)

    monkeypatch.setattr(os, "preadv", read_or_fail)
    FeatureStore(large_store_path).load("wide")
    assert calls
    for failing_call_number in range(1, len(calls) + 1):  # noqa: B007
        calls.clear()
        with pytest.raises(FileError, match=r"Could not read .*store\.h5: Input/output error"):
            FeatureStore(large_store_path).load("wide")
