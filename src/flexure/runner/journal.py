"""A store that many processes share through a folder, on one machine or on a network's disk.

SQLite cannot be shared between machines. So each process appends what it learns to a file of its
own, and keeps what all the files hold in a private database: a look-up never opens a file.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

from flexure.core import InputError, Prompt, Reply, StopRun, ToolCall, Usage
from flexure.store import Store, calls_to_json, digest_of

FORMAT = 1
_NO_PROMPT = Prompt(messages=())
_SETTLE_IF_LATER = """
    INSERT INTO settled SELECT key, ?, value FROM json_each(?) WHERE true
    ON CONFLICT DO UPDATE SET generation = excluded.generation, body = excluded.body
    WHERE excluded.generation > generation
"""


def latest_journals(folder: Path) -> Path:
    """Where a run folder keeps the journals of today's model. Each change of it starts another."""
    return _journals(folder, max(1, _count(folder)))


def new_journals(folder: Path) -> Path:
    """Starts the next, which later runs then use too."""
    (journals := _journals(folder, _count(folder) + 1)).mkdir(exist_ok=True)
    return journals


def _count(folder: Path) -> int:
    return next(number for number in count() if not _journals(folder, number + 1).is_dir())


def _journals(folder: Path, number: int) -> Path:
    return folder / ("journals" if number == 1 else f"journals-{number}")


class JournalStore(Store):
    """Shares replies and settled rows, and nothing else.

    Each record has a step above all that its writer had read. A row thus ends in its latest state,
    in whatever order the files are read and whatever the machines' clocks say.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{uuid4().hex}.jsonl"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._path.touch()
        except OSError as error:
            raise InputError(f"cannot open the run folder {folder}: {error}") from error
        super().__init__(None)
        self._step = 0
        self._bytes_read: Counter[Path] = Counter()

    def catch_up(self) -> None:
        """Takes in what the others have written since the last time."""
        with self.one_commit():
            for path in set(self._path.parent.glob("*.jsonl")) - {self._path}:
                for record in self._unread(path):
                    self._take(record)

    def catch_up_as_earlier_run(self) -> None:
        """Takes in all the journals as one older generation, so that they can be checked."""
        self.catch_up()
        # A check's keys hold its generation, and must not be those of an earlier check.
        self.generation = self._step

    def generation_of(self, key: str) -> int | None:
        """Unknown: a settled row has its step in that place."""
        return None

    def put(self, key: str, model: str, prompt: Prompt, reply: Reply) -> None:
        fields = asdict(replace(reply, raw=None)) | {"tool_calls": calls_to_json(reply)}
        self._append(key=key, model=model, reply=fields)

    def settle(self, bodies: Mapping[str, Any]) -> None:
        self._append(settled=bodies)

    def key_for_rows(self, key: str, rows: str) -> str:
        """Two processes could each be the first to ask, so no rows get the plain key."""
        return digest_of([key, rows])

    def first_claim(self, key: str, claim: str) -> str:
        """The processes of one job all make the same claim, so any of them may be the first."""
        path = self._path.with_name(f"{key}.claim")
        try:
            if not path.exists():
                path.write_text(claim, encoding="ascii")
            return path.read_text(encoding="ascii") or claim
        except OSError as error:
            raise StopRun(f"cannot write to the run folder: {error}") from error

    def _append(self, **parts: Any) -> None:
        record = {"format": FORMAT, "step": self._step + 1, **parts}
        try:
            # A network's disk shows a write to other machines once the file is closed.
            with self._path.open("ab") as file:
                file.write(json.dumps(record).encode() + b"\n")
        except OSError as error:
            raise StopRun(f"cannot write to the run folder: {error}") from error
        self._take(record)

    def _unread(self, path: Path) -> Iterator[dict[str, Any]]:
        with path.open("rb") as file:
            file.seek(self._bytes_read[path])
            for line in file:
                if not line.endswith(b"\n"):
                    return  # Still being written, or cut short by its writer's death.
                self._bytes_read[path] += len(line)
                try:
                    record = json.loads(line)
                except ValueError:
                    continue  # A machine that crashes may leave a hole, which is asked again.
                if record["format"] > FORMAT:
                    raise InputError(f"{path} has a newer format: upgrade Flexure to open it")
                yield record

    def _take(self, record: Mapping[str, Any]) -> None:
        self._step = max(self._step, record["step"])
        if reply := record.get("reply"):
            calls = tuple(ToolCall(*each) for each in reply["tool_calls"])
            whole = Reply(**reply | {"usage": Usage(**reply["usage"]), "tool_calls": calls})
            super().put(record["key"], record["model"], _NO_PROMPT, whole)
        else:
            self._write(_SETTLE_IF_LATER, record["step"], json.dumps(record["settled"]))
