"""Downloading, verifying and caching weights from a loopback server."""

import hashlib
import subprocess
from dataclasses import replace

import pytest
from helpers import MVSA, SHARED
from servers import Response

from featurestore import BackboneError, StoreError, extract, read_posts
from featurestore.backbones import downloads
from featurestore.backbones.downloads import RemoteFile, UrlWeights
from featurestore.backbones.registry import BACKBONE_SETS, REGISTRY
from featurestore.backbones.weights import WeightsUnavailableError

CHECKPOINT_CONTENT = b"\x80\x02" + bytes(5000)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "get_cache_directory", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


def set_remote_files(monkeypatch, name, *files):
    monkeypatch.setitem(REGISTRY, name, replace(REGISTRY[name], weights=UrlWeights(files)))


def compute_git_blob_id(path):
    return subprocess.check_output(["git", "hash-object", "--no-filters", path], text=True).strip()


def test_scene_weights_are_downloaded_once(server, monkeypatch, stub_weights, source, path):
    server.routes["/places.pth.tar"] = Response(stub_weights("scene").read_bytes())
    set_remote_files(monkeypatch, "scene", RemoteFile(f"{server.url}/places.pth.tar"))
    extract(source, path, ["scene"], limit=1, precision="fp32")
    group = extract(source, path, ["scene"], limit=2, precision="fp32").store.backbones["scene"]
    assert (group.dim, group.rows) == (2048, 2)
    assert group.weights.endswith("places.pth.tar (ResNet-50)")
    assert len(server.requests) == 1


@pytest.mark.real_data
def test_face_weights_are_verified_by_blob_id(server, monkeypatch, stub_weights, path, capsys):
    files = []
    for file in REGISTRY["face"].weights.files:
        local_path = next(stub_weights("face").rglob(file.name))
        server.routes[f"/{file.name}"] = Response(local_path.read_bytes())
        # YuNet and the base are the real files, and must match the hashes in the registry.
        hashes = {"git_blob_id": compute_git_blob_id(local_path)} if "Branch" in file.name else {}
        files.append(replace(file, url=f"{server.url}/{file.name}", **hashes))
    set_remote_files(monkeypatch, "face", *files)
    posts = read_posts(MVSA)
    extract(posts, path, ["face"], limit=2, precision="fp32")
    store = extract(posts, path, ["face"], limit=6, precision="fp32").store
    assert store.load("face").any()
    assert len(server.requests) == 11
    assert capsys.readouterr().err.count("non-commercial") == 1


@pytest.mark.parametrize(
    ("response", "hashes", "expected_cause"),
    [
        (Response(CHECKPOINT_CONTENT), {"sha256": "0" * 64}, "wrong hash"),
        (Response(CHECKPOINT_CONTENT), {"git_blob_id": "0" * 40}, "wrong hash"),
        (Response(b"<html>Sign in</html>"), {}, "wrong hash or content"),
        (Response(CHECKPOINT_CONTENT[:99], headers={"Content-Length": 5002}), {}, "could not be"),
        (Response(status=503), {}, "HTTP 503"),
        (None, {}, "ConnectionError"),
    ],
    ids=["sha256", "blob_id", "login_page", "truncated", "server_error", "connection_refused"],
)
def test_failed_download_raises_and_is_not_cached(
    server, cache_directory, response, hashes, expected_cause
):
    server.routes["/model.pt"] = response
    if response is None:
        server.stop_serving()
    with pytest.raises(WeightsUnavailableError, match=expected_cause):
        UrlWeights((RemoteFile(f"{server.url}/model.pt", **hashes),)).find()
    assert not [path for path in cache_directory.rglob("*") if path.is_file()]


def test_valid_download_passes_sha256_and_blob_id_checks(server, tmp_path):
    server.routes["/model.pt"] = Response(CHECKPOINT_CONTENT)
    (tmp_path / "model.pt").write_bytes(CHECKPOINT_CONTENT)
    sha256 = hashlib.sha256(CHECKPOINT_CONTENT).hexdigest()
    for hashes in ({"sha256": sha256}, {"git_blob_id": compute_git_blob_id(tmp_path / "model.pt")}):
        weights = UrlWeights((RemoteFile(f"{server.url}/model.pt", **hashes),))
        assert weights.find().sha256 == sha256


def test_unavailable_weights_raise_only_for_explicitly_named_backbone(
    fake_backbones, server, monkeypatch, source, path
):
    image_backbone = fake_backbones.names[0]
    set_remote_files(monkeypatch, "scene", RemoteFile(f"{server.url}/missing"))
    monkeypatch.setitem(BACKBONE_SETS, "default", (image_backbone, "scene", "affect"))
    with pytest.raises(BackboneError, match=r"HTTP 404.*`weights=\{'scene': FILE\}`"):
        extract(source, path, [image_backbone, "scene"])
    assert not fake_backbones.loads

    summary = extract(source, path)
    assert list(summary.store.backbones) == [image_backbone]
    assert list(summary.store.absent) == ["scene", "affect"]
    assert "weights unavailable: scene, affect" in repr(summary)
    with pytest.raises(StoreError, match="mmsa finetune"):
        summary.store.load("affect")


@pytest.mark.real_data
def test_incomplete_face_directory_names_missing_file(source, path):
    with pytest.raises(BackboneError, match=r"no Net-Branch_1\.pt"):
        extract(source, path, ["face"], weights={"face": SHARED / "weights"})
