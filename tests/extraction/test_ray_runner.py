"""Extraction on a real Ray cluster, started on this machine's loopback address."""

import os
import pickle
import signal
import socket
import sys
import time

import pytest
from helpers import assert_same_store, write_posts

from featurestore import BackboneError, DeviceError, ServiceError, extract, register_backbone
from featurestore.backbones.registry import REGISTRY
from featurestore.extraction.ray_runner import _JobActor

TIMEOUT_SECONDS = 60


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Binds Ray to 127.0.0.1.
        patch.setenv("RAY_worker_niceness", "0")  # By default, other tests starve the workers.
        from ray.cluster_utils import Cluster

        # The API server queries cloud metadata addresses, even with usage statistics disabled.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        resources = {"num_gpus": 0, "object_store_memory": 2**27}
        head_options = {"num_cpus": 0, "include_dashboard": False, **resources}
        cluster = Cluster(initialize_head=True, head_node_args=head_options)
        for _ in range(2):
            cluster.add_node(num_cpus=1, **resources)
        yield cluster
        cluster.shutdown()


@pytest.fixture
def closed_address():
    """A loopback port that this test has bound, and on which nothing listens."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_socket.getsockname()[1]}"


def test_cluster_matches_local_extraction_after_worker_is_killed(cluster, tmp_path, monkeypatch):
    source = write_posts(tmp_path / "posts", 70)
    for name in ("9.png", "60.png"):  # Duplicates are decoded once, and both must fail.
        (source / "images" / name).write_bytes(b"corrupt")
    pid_directory = tmp_path / "worker_pids"
    pid_directory.mkdir()
    kill_marker = tmp_path / "killed"
    driver_pid = os.getpid()

    def embed_colors(images):
        if os.getpid() != driver_pid:
            (pid_directory / str(os.getpid())).touch()
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while len(list(pid_directory.iterdir())) < 2 and time.monotonic() < deadline:
                time.sleep(0.1)
            # Image 48 is in the middle of the second task.
            if (
                any(image.getpixel((0, 0))[0] == 48 for image in images)
                and not kill_marker.exists()
            ):
                kill_marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return [image.getpixel((0, 0)) for image in images]

    names = ["colors", "lengths"]
    for name in names:
        monkeypatch.setitem(REGISTRY, name, None)
    register_backbone("colors", "image", embed_colors, version="1")
    register_backbone("lengths", "text", lambda texts: [[len(t)] for t in texts], version="1")
    expected = extract(source, tmp_path / "local.h5", names, device="cpu")
    actual = extract(source, tmp_path / "cluster.h5", names, ray=cluster.address)
    assert kill_marker.exists()
    assert len(list(pid_directory.iterdir())) >= 2
    assert actual.embedded == expected.embedded
    assert actual.unreadable == expected.unreadable
    assert len(actual.unreadable) == 2
    assert_same_store(actual.store, expected.store)


def test_input_error_in_worker_is_raised_without_traceback(cluster, source, path, monkeypatch):
    monkeypatch.setitem(REGISTRY, "invalid", None)
    register_backbone("invalid", "image", lambda images: [[1.0]], version="1")
    with pytest.raises(BackboneError, match=r"'invalid'.* 8 rows") as error:
        extract(source, path, ["invalid"], ray=cluster.address)
    assert "Traceback" not in str(error.value)


def test_actor_converts_unexpected_exception_to_device_error():
    actor = _JobActor(lambda runners, items: __import__("not_installed"), [])
    [result] = actor({"items": [pickle.dumps(["text"])]})["results"]
    with pytest.raises(DeviceError, match=r"worker failed.*not_installed"):
        raise pickle.loads(result)


def test_rerun_without_new_posts_does_not_connect(fake_backbones, store, source, closed_address):
    result = extract(source, store.path, fake_backbones.names, ray=closed_address)
    assert sum(result.embedded.values()) == 0


def test_unreachable_address_is_rejected(fake_backbones, source, path, closed_address):
    for address in (closed_address, "no-port"):
        with pytest.raises(ServiceError, match=f"no Ray cluster at '{address}'"):
            extract(source, path, fake_backbones.names, ray=address)


def test_missing_ray_package_names_the_extra(fake_backbones, source, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ServiceError, match=r"\[ray\]"):
        extract(source, path, fake_backbones.names, ray="auto")
