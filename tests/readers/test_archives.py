"""Unpacking of archives: the cache, the size limits and the containment of paths."""

import gzip
import io
import os
import shutil
import tarfile
import zipfile

import pytest

from featurestore import DataError, read_posts
from featurestore.readers.formats import archives
from mmsa_utils import check


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    directory = tmp_path / "cache"
    directory.mkdir()
    monkeypatch.setattr(archives, "get_cache_directory", lambda name: directory)
    return directory


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_archive_matches_its_directory(source, tmp_path, archive_format):
    path = shutil.make_archive(tmp_path / "packed", archive_format, source.parent, source.name)
    assert check(path) == check(source)
    assert set(read_posts(path)["source"]) == {path}


@pytest.mark.parametrize("suffix", ["zip", "tar"])
def test_replaced_archive_with_same_size_and_mtime_is_unpacked_again(suffix, tmp_path):
    directory = tmp_path / "posts"
    directory.mkdir()
    path = tmp_path / f"posts.{suffix}"
    sizes = set()
    for text in ("flood", "quake"):
        (directory / "posts.csv").write_text(f"id,text\n1,{text}\n")
        if suffix == "zip":
            with zipfile.ZipFile(path, "w", zipfile.ZIP_STORED) as archive:
                archive.write(directory / "posts.csv", "posts.csv")
        else:
            shutil.make_archive(directory, "tar", directory)
        os.utime(path, (1e9, 1e9))
        sizes.add(path.stat().st_size)
        assert read_posts(path)["text"].tolist() == [text]
    assert len(sizes) == 1


@pytest.mark.parametrize("name", ["../escaped.txt", "a\\..\\..\\escaped.txt", "{root}/escaped.txt"])
def test_member_path_outside_archive_is_rejected(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "p.zip", "w") as archive:
        archive.writestr(name.format(root=tmp_path), "x")
    with pytest.raises(DataError, match="path is outside the archive"):
        read_posts(tmp_path / "p.zip")
    assert not list(tmp_path.rglob("escaped.txt"))


def test_images_outside_archive_are_dropped(source, tmp_path):
    table = f"id,text,image\n1,a,link.png\n2,b,{source}/images/0.png\n".encode()
    symlink = tarfile.TarInfo("link.png")
    symlink.type = tarfile.SYMTYPE
    symlink.linkname = f"{source}/images/0.png"
    table_entry = tarfile.TarInfo("posts.csv")
    table_entry.size = len(table)
    with tarfile.open(tmp_path / "p.tar", "w") as tar:
        tar.addfile(symlink)
        tar.addfile(table_entry, io.BytesIO(table))
    assert check(tmp_path / "p.tar")["with_image"] == 0


def test_excessive_compression_ratio_is_rejected(tmp_path, cache_directory, monkeypatch):
    monkeypatch.setattr(archives, "_RATIO_EXEMPT_BYTES", 1000)
    (tmp_path / "p.csv.gz").write_bytes(gzip.compress(bytes(500_000)))
    with zipfile.ZipFile(tmp_path / "p.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("posts.csv", bytes(500_000))
    for name in ("p.csv.gz", "p.zip"):
        with pytest.raises(DataError, match="100 times its compressed size"):
            read_posts(tmp_path / name)
    assert not list(cache_directory.iterdir())
