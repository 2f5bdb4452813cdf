import numpy as np
import pytest
import torch
from PIL import Image

from featurestore import extract
from featurestore.posts.images import CenterCrop
from featurestore.utils.errors import DataError, OutputConflictError
from mmsa_utils import finetune
from mmsa_utils.finetuning import image_dataset
from mmsa_utils.finetuning.finetune import _Trainer
from mmsa_utils.finetuning.image_dataset import read_image_dataset


def write_emotion_images(directory, count):
    rng = np.random.default_rng(count)
    for emotion, color in (("anger", (200, 0, 0)), ("Awe", (0, 0, 200))):
        (directory / emotion).mkdir(parents=True)
        for index in range(count):
            pixels = (rng.integers(0, 55, (6, 8, 3)) + color).astype(np.uint8)
            Image.fromarray(pixels).resize((80, 60)).save(directory / emotion / f"{index}.png")
    return directory


def test_finetune_resumes_after_interrupt_and_writes_usable_weights(
    tmp_path, monkeypatch, source, path
):
    # ResNet-50 trains about ten times faster on these crops.
    monkeypatch.setattr(image_dataset, "RESNET_CROP", CenterCrop(72, 64, Image.Resampling.BILINEAR))
    directory = write_emotion_images(tmp_path / "emotions", 5)
    expected_path = tmp_path / "uninterrupted.pt"
    actual_path = tmp_path / "resumed.pt"
    options = {"epochs": 2, "batch_size": 8, "device": "cpu"}
    expected = finetune(directory, expected_path, **options)
    assert (expected.classes, expected.held_out, expected.accuracy) == (["anger", "awe"], 2, 1)

    batch_count = 0
    train_batch = _Trainer.train_batch

    def interrupt_second_batch(self, crops, labels):
        nonlocal batch_count
        batch_count += 1
        if batch_count == 2:
            raise KeyboardInterrupt
        return train_batch(self, crops, labels)

    monkeypatch.setattr(_Trainer, "train_batch", interrupt_second_batch)
    with pytest.raises(KeyboardInterrupt):
        finetune(directory, actual_path, **options)
    assert finetune(directory, actual_path, **options) == expected
    assert finetune(directory, actual_path, **options) == expected
    assert batch_count == 3
    torch.testing.assert_close(
        torch.load(actual_path)["state_dict"], torch.load(expected_path)["state_dict"]
    )
    with pytest.raises(OutputConflictError, match="other images or settings"):
        finetune(directory, expected_path, epochs=3)

    weights = {"affect": expected_path}
    store = extract(source, path, ["affect", "object"], weights=weights, limit=2).store
    assert store.load("affect").shape == (2, 2048)
    assert not np.allclose(store.load("affect"), store.load("object"), atol=0.02)


def test_finetune_does_not_replace_foreign_file(tmp_path):
    output_path = tmp_path / "notes.pt"
    output_path.write_text("user data")
    with pytest.raises(OutputConflictError, match="Will not replace"):
        finetune(write_emotion_images(tmp_path / "emotions", 5), output_path)
    assert output_path.read_text() == "user data"


def test_finetune_rejects_directory_without_classes(source, tmp_path):
    with pytest.raises(DataError, match="2 or more emotions"):
        finetune(source, tmp_path / "out.pt")


def test_val_directory_is_held_out_and_corrupt_image_is_skipped(tmp_path):
    write_emotion_images(tmp_path / "train", 5)
    write_emotion_images(tmp_path / "val", 2)
    (tmp_path / "train" / "anger" / "corrupt.jpg").write_text("x")
    dataset = read_image_dataset(tmp_path, seed=0)
    assert len(dataset.train_rows) == 10
    assert [dataset.paths[row].parts[-3] for row in dataset.held_out_rows] == ["val"] * 4


@pytest.mark.parametrize("train_name", ["Train", "training", ""])
def test_split_directory_is_not_read_as_class(tmp_path, train_name):
    write_emotion_images(tmp_path / train_name, 5)
    write_emotion_images(tmp_path / "Val", 2)
    dataset = read_image_dataset(tmp_path, seed=0)
    assert (dataset.classes, len(dataset.held_out_rows)) == (["anger", "awe"], 4)
