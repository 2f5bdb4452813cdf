"""Parsing of spreadsheets and Parquet files, and the choice of a parser by suffix."""

import json
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet
from reader_helpers import TWEET_ID, get_rows, read_content

from featurestore import CorruptFileError, DataError, read_posts
from featurestore.readers.formats import archives
from featurestore.readers.normalize import images

TABLE = pd.DataFrame(
    {"ID": [TWEET_ID, "7"], "full_text": ["NA", "null"], "Sentiment": ["Positive ", None]}
)
INTEGER_ID_TABLE = TABLE.astype({"ID": "int64"})


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    directory = tmp_path / "cache"
    directory.mkdir()
    for module in (archives, images):
        monkeypatch.setattr(module, "get_cache_directory", lambda name: directory)
    return directory


def write_workbook_with_cover_sheet(path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"About": ["Flood posts"]}).to_excel(writer, sheet_name="Cover")
        TABLE.to_excel(writer, sheet_name="Posts", startrow=2, startcol=1, index=False)


WRITERS = {
    "p.xlsx": write_workbook_with_cover_sheet,
    "p.parquet": INTEGER_ID_TABLE.to_parquet,
    "p.jsonl": lambda path: INTEGER_ID_TABLE.to_json(path, orient="records", lines=True),
    "p.json": lambda path: TABLE.to_json(path, orient="records", indent=2),
    "p.csv.gz": TABLE.to_csv,
}


@pytest.mark.parametrize("name", WRITERS)
def test_format_preserves_ids_and_texts(tmp_path, name):
    WRITERS[name](tmp_path / name)
    rows = get_rows(read_posts(tmp_path / name), "tweet_id", "text", "label")
    assert rows == [[TWEET_ID, "NA", "positive"], ["7", "null", "-"]]


@pytest.mark.parametrize("name", ["p.xlsx", "p.parquet", "p.json", "p.zip", "p.tar.gz", "p.pdf"])
def test_error_names_corrupt_file(tmp_path, name):
    error_class = CorruptFileError if name == "p.parquet" else DataError
    with pytest.raises(error_class, match=name):
        read_content(tmp_path, "{ invalid content", name)


def test_long_id_in_numeric_cell_is_rejected(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["id", "text"], [12, "exact"], [int(TWEET_ID), "rounded"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "p.xlsx")
    with pytest.raises(DataError, match="float"):
        read_posts(tmp_path / "p.xlsx")


@pytest.mark.parametrize("address", ["Z1048576", "XFD1048576", "XFD300"])
def test_sheet_size_limit_counts_values_but_not_formats(tmp_path, address):
    path = tmp_path / "posts.xlsx"
    workbook = openpyxl.Workbook()
    workbook.active.append(["id", "text"])
    workbook.active.append(["1", "a flood"])
    workbook.active[address].number_format = "0.0"
    workbook.save(path)
    assert len(read_posts(path)) == 1
    workbook.active[address] = "x"
    workbook.save(path)
    with pytest.raises(DataError, match=r"posts\.xlsx has a sheet that extends to row"):
        read_posts(path)


def test_sheet_size_limit_counts_repeated_ods_cells(tmp_path):
    path = tmp_path / "posts.ods"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "content.xml",
            '<table:table><table:table-row table:number-rows-repeated="1000000"><table:table-cell '
            'table:number-columns-repeated="1000" office:value-type="float"/>'
            "</table:table-row></table:table>",
        )
    with pytest.raises(DataError, match="row 1,000,000 and column 1,000"):
        read_posts(path)


def test_parquet_images_and_class_names_are_decoded(tmp_path):
    metadata = {"info": {"features": {"label": {"names": ["positive", "negative"]}}}}
    rows = [{"image": {"bytes": content, "path": None}, "label": 1} for content in (b"one", b"two")]
    table = pyarrow.Table.from_pylist(rows, metadata={"huggingface": json.dumps(metadata)})
    parquet.write_table(table, tmp_path / "p.parquet")
    posts = read_posts(tmp_path / "p.parquet")
    assert [Path(path).read_bytes() for path in posts["image_path"]] == [b"one", b"two"]
    assert posts["tweet_id"].nunique() == 2
    assert set(posts["label"]) == {"negative"}
