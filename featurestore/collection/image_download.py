"""Downloading an image from an untrusted URL, with limits on its address, size and duration."""

import http.client
import ipaddress
import socket
import ssl
import threading
import time
from collections.abc import Collection
from contextlib import closing, suppress
from functools import cache
from urllib.parse import SplitResult, quote, urljoin, urlsplit

import certifi

from featurestore.posts.images import ImageError

MAX_BYTES = 30 * 2**20
TIMEOUT_SECONDS = 30.0
_MAX_REDIRECTS = 5
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)


def download_image(url: str, allow_hosts: Collection[str] = ()) -> bytes:
    """Return the response body of an HTTP or HTTPS URL.

    Raises:
        ImageError: The request failed, exceeded `MAX_BYTES` or `TIMEOUT_SECONDS`, or led to a
            private address whose host is not in `allow_hosts`.
    """
    deadline = time.monotonic() + TIMEOUT_SECONDS
    try:
        for _ in range(_MAX_REDIRECTS + 1):
            body, location = _send_request(urlsplit(url), allow_hosts, deadline)
            if not location:
                return body
            url = urljoin(url, location)
    except (OSError, ValueError, http.client.HTTPException) as error:
        if time.monotonic() >= deadline:
            raise ImageError(f"download timed out after {TIMEOUT_SECONDS:g} s") from error
        raise ImageError(repr(error)) from error
    raise ImageError(f"more than {_MAX_REDIRECTS} redirects")


def is_public_address(address: str) -> bool:
    """Return whether `address` is a globally routable unicast IP address."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        if ip.is_site_local:
            return False
        ip = ip.ipv4_mapped or ip.sixtofour or ip
    return ip.is_global and not (ip.is_multicast or ip.is_reserved)


def _send_request(
    url: SplitResult, allow_hosts: Collection[str], deadline: float
) -> tuple[bytes, str]:
    """Send one GET request, and return its body and its redirect location."""
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ImageError("not an http or https URL")
    host = url.hostname
    is_https = url.scheme == "https"
    port = url.port or (443 if is_https else 80)
    target = quote(url.path or "/", safe="%/:@,;=+!$&'()*")
    if url.query:
        target += f"?{url.query}"
    headers = {"Host": url.netloc.rpartition("@")[2], "User-Agent": "disaster-mmsa"}

    # The connection uses the validated address, because a second DNS lookup could return another.
    address = _resolve_allowed_address(host, port, allow_hosts)
    timeout = max(deadline - time.monotonic(), 0.001)
    with socket.create_connection((address, port), timeout) as sock, sock.dup() as duplicate:
        # A socket's timeout applies per read, so it never expires on a server that sends slowly.
        timer = threading.Timer(max(deadline - time.monotonic(), 0), _shut_down_socket, [duplicate])
        timer.start()
        try:
            with closing(http.client.HTTPConnection(host, port)) as connection:
                if is_https:
                    connection.sock = _get_tls_context().wrap_socket(sock, server_hostname=host)
                else:
                    connection.sock = sock
                connection.request("GET", target, headers=headers)
                return _read_response(connection.getresponse(), deadline)
        finally:
            timer.cancel()


def _resolve_allowed_address(host: str, port: int, allow_hosts: Collection[str]) -> str:
    # Sorting by address family puts IPv4 first.
    for *_, socket_address in sorted(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)):
        address = str(socket_address[0])
        if host in allow_hosts or is_public_address(address):
            return address
    raise ImageError(
        f"{host} has a private address; if you trust it, pass `allow_hosts=[{host!r}]`"
    )


def _read_response(response: http.client.HTTPResponse, deadline: float) -> tuple[bytes, str]:
    location = response.getheader("Location")
    if response.status in _REDIRECT_STATUSES and location:
        return b"", location
    if response.status != 200:
        raise ImageError(f"HTTP {response.status}")
    content_length = response.length or 0
    body = b"" if content_length > MAX_BYTES else response.read(MAX_BYTES + 1)
    if max(content_length, len(body)) > MAX_BYTES:
        raise ImageError(f"response exceeds the limit of {MAX_BYTES // 2**20} MiB")
    if time.monotonic() >= deadline or len(body) < content_length:
        raise http.client.IncompleteRead(b"")
    return body, ""


def _shut_down_socket(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


@cache
def _get_tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # Some Python builds have no CA certificates.
    return context
