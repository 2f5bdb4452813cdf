"""Extraction with worker processes, under both start methods."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import assert_same_store, write_posts

from featurestore import DeviceError, extract, find_backbone, read_posts, register_backbone
from featurestore.backbones.registry import REGISTRY
from featurestore.extraction import text_job
from featurestore.posts.images import decode_image, read_image_bytes
from featurestore.utils.device import choose_runtime
from featurestore.utils.parallel import map_in_processes


@pytest.fixture(params=["fork", "spawn"])
def start_method(request):
    previous_method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method(request.param, force=True)
    yield
    multiprocessing.set_start_method(previous_method, force=True)


@pytest.fixture(scope="module")
def real_preparers():
    """The functions that workers run for clip_image, clip_text and roberta."""

    def load_encoder(name):
        backbone = find_backbone(name)
        return backbone.load(backbone.weights.find().path, choose_runtime("cpu"))

    tokenizers = [load_encoder(name).get_batch_preparer() for name in ("clip_text", "roberta")]
    return load_encoder("clip_image").prepare, *tokenizers


@pytest.fixture
def register_pixel(monkeypatch):
    """Register `pixel`, whose `prepare` first calls `worker_hook(red_level)` in a worker."""

    def register_with_hook(worker_hook):
        parent_pid = os.getpid()

        def prepare_image(image):
            pixel = image.getpixel((0, 0))
            if os.getpid() != parent_pid:
                return worker_hook(pixel[0]) or pixel
            return pixel

        monkeypatch.setitem(REGISTRY, "pixel", None)
        register_backbone("pixel", "image", np.array, version="1", prepare=prepare_image)

    return register_with_hook


def test_processes_give_same_store_as_threads(start_method, fake_backbones, tmp_path, capsys):
    source = write_posts(tmp_path / "posts", 200)
    (source / "images" / "70.png").write_bytes(b"corrupt")
    (source / "images" / "71.png").unlink()
    shutil.copy(source / "images" / "3.png", source / "images" / "150.png")
    expected = extract(source, tmp_path / "threads.h5", fake_backbones.names, workers=0)
    actual = extract(source, tmp_path / "processes.h5", fake_backbones.names, workers=2)
    assert_same_store(actual.store, expected.store)
    assert actual.embedded == {"colour": 197, "letters": 200}
    assert actual.unreadable == expected.unreadable
    assert len(actual.unreadable) == 2
    assert "Disabled" not in capsys.readouterr().err
    assert not multiprocessing.active_children()


def test_real_transforms_and_tokenizers_run_in_processes(
    start_method, real_preparers, sample, capsys
):
    transform, *tokenizers = real_preparers
    posts = read_posts(sample)

    def prepare_post(post):
        text, image_path = post
        pixels = transform(decode_image(read_image_bytes(image_path)))
        return pixels, [tokenize([text]) for tokenize in tokenizers]

    items = posts[["text", "image_path"]].head(4).to_numpy().tolist()
    # One pool runs all three, because a spawned worker takes seconds to import their libraries.
    actual = list(map_in_processes(prepare_post, items, 1, 2))
    np.testing.assert_equal(actual, [prepare_post(item) for item in items])
    # The message appears if the worker cannot load a function, or returns other inputs.
    assert "Disabled" not in capsys.readouterr().err


def test_large_results_keep_their_order_and_avoid_dev_shm(start_method):
    used_before = shutil.disk_usage("/dev/shm").used
    results = map_in_processes(partial(np.full, 2**24, dtype=np.uint8), range(12), 2, 6)
    for expected, actual in enumerate(results):
        assert (actual == expected).all()
        assert shutil.disk_usage("/dev/shm").used - used_before < 2**24
    assert expected == 11


def test_buffer_is_reused_only_after_its_arrays_are_freed():
    retained = []
    descriptor_counts = []
    for index, array in enumerate(map_in_processes(partial(np.full, 9), range(200), 2, 4)):
        descriptor_counts.append(psutil.Process().num_fds())
        if index % 50 == 1:
            retained.append(array)
    assert [array[0] for array in retained] == [1, 51, 101, 151]
    assert max(descriptor_counts) - min(descriptor_counts) < 20


def test_results_use_pipe_without_memfd(monkeypatch):
    monkeypatch.delattr(os, "memfd_create")
    assert list(map_in_processes(abs, range(0, -9, -1), 2, 4)) == list(range(9))


def test_dead_worker_raises_and_keeps_checkpoints(start_method, register_pixel, tmp_path, path):
    source = write_posts(tmp_path / "posts", 200)
    register_pixel(lambda level: level == 170 and os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(DeviceError, match=r"worker process died.*Finished work is saved"):
        extract(source, path, ["pixel"], device="cpu", workers=1)
    result = extract(source, path, ["pixel"], device="cpu", workers=0)
    assert 0 < result.embedded["pixel"] <= 200 - 96
    assert result.store.load("pixel")[:, 0].tolist() == list(range(200))


@pytest.mark.parametrize(
    ("worker_hook", "expected_reason"),
    [(lambda _: (1, 2, 3), "result differs"), (lambda _: 1 / 0, "ZeroDivisionError")],
)
def test_faulty_workers_fall_back_to_threads(
    register_pixel, worker_hook, expected_reason, tmp_path, capsys
):
    register_pixel(worker_hook)
    source = write_posts(tmp_path / "posts", 70)
    store = extract(source, tmp_path / "store.h5", ["pixel"], workers=2).store
    assert store.load("pixel")[:, 0].tolist() == list(range(70))
    assert expected_reason in capsys.readouterr().err.partition("Disabled worker processes")[2]


def test_daemon_process_falls_back_to_threads(fake_backbones, source, path, monkeypatch, capsys):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert extract(source, path, ["colour"], workers=2).embedded == {"colour": 20}
    assert "daemonic processes" in capsys.readouterr().err


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_do_not_rerun_script_and_exit_when_it_is_killed(method, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing, time\n"
        "from featurestore.utils.parallel import map_in_processes\n"
        f"multiprocessing.set_start_method({method!r})\n"
        "results = map_in_processes(lambda number: number + 1, range(9), 2, 4)\n"
        "print(next(results), next(results), flush=True)\n"
        "time.sleep(600)\n"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "1 2\n"
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()
        # The pipe closes only when every child that inherited it has exited.
        assert process.communicate(timeout=60)[0] == ""
    assert len(children) >= 2


def test_texts_span_chunks_and_windows(fake_backbones, path, monkeypatch):
    monkeypatch.setattr(text_job, "_CHUNKS_PER_WINDOW", 2)
    lengths = np.arange(3300) % 7
    texts = [f"{index:05}{'a' * length}" for index, length in enumerate(lengths)]
    posts = pd.DataFrame({"id": range(len(texts)), "text": texts})
    extract(posts[::3], path, ["letters"])
    result = extract(posts, path, ["letters", "letters@copy"], workers=2)
    assert result.embedded == {"letters": 2200, "letters@copy": 3300}
    for name in result.embedded:
        assert result.store.load(name, posts["id"].astype(str))[:, 1].tolist() == lengths.tolist()
