"""The subcommands that edit stores, and the id files that they take."""

import pytest
from helpers import run_mmsa

from featurestore import DataError, FeatureStore, read_ids

LONG_ID = "869918891664977921"


def test_subset_export_merge_remove_and_drop(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ids.txt").write_text("1\n2\n3\n")
    for command in (
        f"subset {store.path} --ids ids.txt --out a.h5",
        f"export {store.path} --backbones colour --out b.h5",
        "merge a.h5 b.h5 --out c.h5",
        "remove c.h5 2 19",
        "drop c.h5 colour",
    ):
        process = run_mmsa(*command.split())
        assert process.returncode == 0, process.stderr
    merged = FeatureStore(tmp_path / "c.h5")
    assert len(merged) == 18
    assert list(merged.backbones) == ["letters"]
    assert merged.posts["tweet_id"][merged.present("letters")].tolist() == ["1", "3"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids.txt", f"17\n{LONG_ID}\n\n17\n".encode()),
        ("ids.txt", f"```text\n17\n{LONG_ID}\n```\n".encode()),
        ("ids", f"17\r\n{LONG_ID}".encode("utf-16")),
        ("ids.csv", f'Tweet ID\n"17"\n\'{LONG_ID}\n'.encode("utf-8-sig")),
        ("ids.csv", f"reason;id\ndeleted;17\ndeleted;{LONG_ID}\n".encode()),
        ("ids.jsonl", f'{{"id": "17", "action": "delete"}}\n{{"id": {LONG_ID}}}\n'.encode()),
    ],
)
def test_read_ids_accepts_common_file_formats(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert read_ids(tmp_path / name) == ["17", LONG_ID]


@pytest.mark.parametrize(
    ("content", "message"),
    [("8.69919E+17", "float"), ("\n", "no ids"), ("1,2\n3,4", "no id column")],
)
def test_read_ids_rejects_invalid_file(content, message, tmp_path):
    (tmp_path / "ids.csv").write_text(content)
    with pytest.raises(DataError, match=message):
        read_ids(tmp_path / "ids.csv")
