"""Replies that arrive in one turn of the loop share one commit, which costs most of a write."""

import asyncio

from flexure.core import Prompt, Reply
from flexure.store import Store


class Committer:
    def __init__(self, store: Store, model: str) -> None:
        self._store, self._model = store, model
        self._arrived: list[tuple[str, Prompt, Reply]] = []
        self._waiting: list[asyncio.Future[None]] = []

    async def put(self, key: str, prompt: Prompt, reply: Reply) -> None:
        """Returns once the reply is committed, so until then its call still counts as in flight."""
        loop = asyncio.get_running_loop()
        if not self._arrived:
            loop.call_soon(self._commit)
        self._arrived.append((key, prompt, reply))
        self._waiting.append(committed := loop.create_future())
        await committed

    def _commit(self) -> None:
        arrived, waiting, failure = self._arrived, self._waiting, None
        self._arrived, self._waiting = [], []
        try:
            with self._store.one_commit():
                for key, prompt, reply in arrived:
                    self._store.put(key, self._model, prompt, reply)
        except Exception as error:
            failure = error
        for future in (each for each in waiting if not each.cancelled()):
            if failure:
                future.set_exception(failure)
            else:
                future.set_result(None)
