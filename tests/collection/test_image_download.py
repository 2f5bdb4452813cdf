"""The limits on an image download, tested against loopback servers."""

import contextlib
import socket
import threading
import time

import pytest
from servers import Response

from featurestore.collection import image_download
from featurestore.collection.image_download import download_image, is_public_address
from featurestore.posts.images import ImageError

LOOPBACK = ["127.0.0.1"]


def test_private_address_is_rejected_before_connecting(server):
    with pytest.raises(ImageError, match="private address"):
        download_image(f"{server.url}/1.jpg")
    assert not server.requests


def test_redirect_to_private_address_requires_allowed_host(server):
    server.routes["/1.jpg"] = Response(b"image")
    location = f"http://localhost:{server.server_port}/1.jpg"
    server.routes["/redirect"] = Response(status=302, headers={"Location": location})
    with pytest.raises(ImageError, match="private address"):
        download_image(f"{server.url}/redirect", LOOPBACK)
    assert download_image(f"{server.url}/redirect", [*LOOPBACK, "localhost"]) == b"image"


def test_is_public_address_accepts_only_global_addresses():
    private_ipv4 = ["10.0.0.1", "192.168.1.1", "169.254.0.1", "100.64.0.1"]
    private_ipv6 = ["::1", "::ffff:127.0.0.1", "fd00::1"]
    assert not any(map(is_public_address, private_ipv4 + private_ipv6))
    assert all(map(is_public_address, ["93.184.215.14", "2606:2800:21f::1"]))


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        (Response(bytes(2000)), "exceeds the limit"),
        (Response(bytes(10), headers={"Content-Length": 500}), "IncompleteRead"),
        (Response(status=302, headers={"Location": "/1.jpg"}), "redirects"),
    ],
    ids=["oversized", "truncated", "redirect_loop"],
)
def test_invalid_response_is_rejected(server, monkeypatch, response, expected_message):
    monkeypatch.setattr(image_download, "MAX_BYTES", 1000)
    server.routes["/1.jpg"] = response
    with pytest.raises(ImageError, match=expected_message):
        download_image(f"{server.url}/1.jpg", LOOPBACK)


def test_file_url_is_rejected(tmp_path):
    with pytest.raises(ImageError, match="not an http"):
        download_image(tmp_path.as_uri(), LOOPBACK)


def test_slow_response_times_out(monkeypatch):
    monkeypatch.setattr(image_download, "TIMEOUT_SECONDS", 0.3)
    sent_sizes = []

    def send_slowly(listener):
        with listener.accept()[0] as client, contextlib.suppress(OSError):
            for _ in range(200):
                sent_sizes.append(client.send(b"H"))
                time.sleep(0.05)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=send_slowly, args=[listener])
        thread.start()
        with pytest.raises(ImageError, match="timed out"):
            download_image(f"http://127.0.0.1:{listener.getsockname()[1]}/", LOOPBACK)
        thread.join()
    assert len(sent_sizes) < 200
