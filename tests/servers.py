"""Test doubles for remote services: a loopback HTTP server, and the Hugging Face hub."""

import hashlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError


class Request(NamedTuple):
    path: str
    query: dict
    headers: dict
    body: bytes


@dataclass
class Response:
    body: bytes | dict = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(Request(url.path, query, dict(self.headers), request_body))
        route = self.server.routes.get(url.path, Response(status=404))
        response = route(query) if callable(route) else route
        body = response.body
        headers = {}
        if isinstance(body, dict):
            body = json.dumps(body).encode()
            headers["Content-Type"] = "application/json"
        headers["Content-Length"] = len(body)
        self.send_response(response.status)
        for name, value in (headers | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


class LoopbackServer(ThreadingHTTPServer):
    """Records `requests`. `routes` maps a path to a Response, or to a function of the query."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.routes = {}
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception_info):
        self.stop_serving()

    def handle_error(self, *arguments):
        """Ignore errors, because some clients close their connection early on purpose."""

    def stop_serving(self):
        self.shutdown()
        self.server_close()


class FakeHub:
    """Replaces the hub client's two network calls, and fills a real cache under `directory`."""

    def __init__(self, directory, monkeypatch):
        self.request_count = 0
        self._cache_directory = directory / "hub"
        self._revisions = {}
        monkeypatch.setenv("XDG_CACHE_HOME", str(directory / "cache"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(self._cache_directory))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        monkeypatch.setattr(huggingface_hub, "model_info", self._get_model_info)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", self._download_file)

    def push_commit(self, repo, directory, branch="main"):
        """Return the hash of a new commit with the files of `directory`."""
        commit = hashlib.sha1(f"{len(self._revisions)}{branch}".encode()).hexdigest()
        paths = (path for path in directory.rglob("*") if path.is_file())
        files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
        self._revisions[repo, branch] = self._revisions[repo, commit] = commit, files
        return commit

    def _get_model_info(self, repo, revision=None):
        self.request_count += 1
        commit, files = self._revisions[repo, revision or "main"]
        siblings = [SimpleNamespace(rfilename=file_name) for file_name in files]
        return SimpleNamespace(sha=commit, siblings=siblings)

    def _download_file(self, repo, file_name, revision=None):
        self.request_count += 1
        commit, files = self._revisions[repo, revision or "main"]
        if file_name not in files:
            raise EntryNotFoundError(file_name)
        repo_directory = self._cache_directory / f"models--{repo.replace('/', '--')}"
        file_path = repo_directory / "snapshots" / commit / file_name
        contents = {file_path: files[file_name]}
        if revision != commit:
            contents[repo_directory / "refs" / (revision or "main")] = commit.encode()
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return str(file_path)
