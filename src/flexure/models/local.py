"""The embedded model: llama.cpp's own server, run inside this process."""

import asyncio
import os
import secrets
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from flexure.core import InputError, Notify, Prompt, Reply, silent
from flexure.models.base import Model
from flexure.models.dialect import Dialect
from flexure.models.providers import Provider
from flexure.models.remote import RemoteModel
from flexure.models.threads import start_thread
from flexure.models.weights import canonical, file_digest, gguf_path, is_file, missing_extra

__all__ = ["LocalModel", "gguf_path"]

SLOTS = 4
CONTEXT = 4096


class LocalModel(Model):
    """Talks to the server over loopback, so that a cancelled call stops using the processor."""

    concurrency = SLOTS

    def __init__(self, name: str, *, timeout: float = 600, notify: Notify = silent) -> None:
        self._source = canonical(name)
        self.name, self.endpoint = f"local/{self._source}", "llama.cpp"
        if is_file(name):
            # A file is known by what it holds, so moving it keeps its replies.
            path = Path(name).expanduser().absolute()
            self._source = str(path)
            self.name, self.endpoint = f"local/{path.name}", f"llama.cpp:{file_digest(path)}"
        self._timeout = timeout
        self._notify = notify
        self._loading: Future[RemoteModel] | None = None
        self._server: Any = None

    async def __call__(self, prompt: Prompt) -> Reply:
        self._loading = self._loading or start_thread(self._load)
        client = await asyncio.wrap_future(self._loading)
        return await client(prompt)

    async def aclose(self) -> None:
        loading, self._loading = self._loading, None
        if loading and loading.done() and not loading.exception():
            await loading.result().aclose()
        self._server = None

    def _load(self) -> RemoteModel:
        try:
            import xllamacpp
        except ImportError as error:
            raise missing_extra(error) from None
        path = gguf_path(self._source, self._notify)
        # Other users of the machine, and web pages, can reach loopback too.
        key = secrets.token_hex(16)
        try:
            self._server = xllamacpp.Server(_configure(xllamacpp.CommonParams(), path, key))
        except RuntimeError as error:
            raise InputError(f"llama.cpp cannot load {path}: {error}") from None
        dialect = Dialect(stream=True, defaults={"temperature": 0})
        provider = Provider(url=self._server.listening_address, key_variable="", dialect=dialect)
        return RemoteModel(self.name, provider, timeout=self._timeout, key=key)


def _configure(options: Any, path: Path, key: str) -> Any:
    options.model.path = str(path)
    options.model_alias = {path.stem}
    options.hostnames, options.port, options.api_keys = ["127.0.0.1"], 0, [key]
    options.ui = False
    options.verbosity = -1
    options.n_parallel = SLOTS
    options.n_ctx = SLOTS * CONTEXT
    options.cpuparams.n_threads = options.cpuparams_batch.n_threads = len(os.sched_getaffinity(0))
    return options
