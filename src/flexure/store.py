"""A run folder's one SQLite file: every reply that was paid for, committed as it arrives."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flexure.core import (
    CallError,
    InputError,
    Message,
    Prompt,
    Reply,
    RowNumber,
    Settings,
    StopRun,
    Task,
    ToolCall,
    Usage,
)
from flexure.core.types import GivenRequest, Transcript

FILE_NAME = "replies.sqlite"

# The file's `user_version` counts the migrations applied. Released ones are never edited.
MIGRATIONS = {
    "replies": """
        CREATE TABLE replies (
            key TEXT NOT NULL, generation INTEGER NOT NULL, created REAL NOT NULL,
            model TEXT NOT NULL, condition TEXT NOT NULL, sample TEXT NOT NULL,
            settings TEXT NOT NULL, messages TEXT NOT NULL,
            text TEXT NOT NULL, reasoning TEXT, reasoning_is_summary INTEGER NOT NULL,
            stop TEXT NOT NULL, input_tokens INTEGER, cached_tokens INTEGER,
            output_tokens INTEGER, reasoning_tokens INTEGER, served_model TEXT,
            logprobs TEXT, raw TEXT,
            PRIMARY KEY (key, generation)
        );
        CREATE TABLE failures (key TEXT PRIMARY KEY, cause TEXT NOT NULL, message TEXT NOT NULL);
        CREATE TABLE settled (
            key TEXT PRIMARY KEY, generation INTEGER NOT NULL, body TEXT NOT NULL
        ) WITHOUT ROWID;
        CREATE TABLE documents (name TEXT PRIMARY KEY, body TEXT NOT NULL);
    """,
    "deferred": "CREATE TABLE deferred (key TEXT PRIMARY KEY, prompt TEXT NOT NULL);",
    "tool calls and owners": """
        ALTER TABLE replies ADD COLUMN tool_calls TEXT;
        CREATE TABLE owners (key TEXT PRIMARY KEY, rows TEXT NOT NULL) WITHOUT ROWID;
    """,
    "cache writes": """
        ALTER TABLE replies ADD COLUMN cache_written_tokens INTEGER;
        ALTER TABLE replies ADD COLUMN cost REAL;
        ALTER TABLE deferred ADD COLUMN shared INTEGER;
    """,
    "a generation for each run": """
        INSERT OR IGNORE INTO documents VALUES ('generation', '{"number": 0}');
        UPDATE documents SET body = json_set(body, '$.generations', json_array(0, (
            SELECT json_extract(body, '$.number') FROM documents WHERE name = 'generation'
        ))) WHERE name = 'audit/header';
        INSERT INTO documents SELECT 'unfinished/', json_object(
            'generation', json_extract(body, '$.number'),
            'anew_since', json_extract(body, '$.number'),
            'started', 0
        ) FROM documents WHERE name = 'generation' AND json_extract(body, '$.unfinished');
    """,
    "seconds and steps": """
        ALTER TABLE replies ADD COLUMN seconds REAL;
        ALTER TABLE replies ADD COLUMN steps TEXT;
        ALTER TABLE replies ADD COLUMN transcript TEXT;
    """,
}
_canonical = json.JSONEncoder(sort_keys=True, default=repr).encode
_INSERT_REPLY = f"INSERT OR REPLACE INTO replies VALUES ({', '.join('?' * 25)})"


def reply_key(endpoint: str, model: str, prompt: Prompt) -> str:
    """Everything that could change the reply, and nothing else. Stored runs depend on this."""
    parts = [endpoint, model, prompt.settings.given(), _texts(prompt), prompt.sample]
    return digest_of([*parts, more] if (more := prompt.given()) else parts)


def _texts(prompt: Prompt) -> list[tuple[str, str]]:
    """An agent's request is kept whole instead."""
    return [] if prompt.request else [(turn.role, turn.content) for turn in prompt.messages]


def _turns(texts: Sequence[Any], whole: Sequence[Any] | None) -> tuple[Message, ...]:
    """The messages of a stored prompt. Only where some are not plain are they kept `whole`."""
    if whole:
        return tuple(map(Message.from_json, whole))
    return tuple(Message(role, text) for role, text in texts)


def calls_to_json(reply: Reply) -> list[tuple[str, str]]:
    return [(call.name, call.arguments) for call in reply.tool_calls]


def digest_of(value: Any) -> str:
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:32]


def other_columns(task: Task) -> list[Any]:
    """What a user's function can read of a row, beyond its prompt and its references."""
    return [None if isinstance(task.id, RowNumber) else task.id, task.metadata]


class Store:
    """Replies by key, the calls that were given up, and the documents that describe a run.

    Each run writes a generation of its own, and reads those from `oldest` to that one. Replies
    outside that range stay in the file, so a run can ask anew without deleting any.
    """

    def __init__(self, folder: Path | None, *, writing: bool = True) -> None:
        """With no folder, or none yet and no wish to write, the store is temporary."""
        self._lock: sqlite3.Connection | None = None
        self._file = path = folder / FILE_NAME if folder else None
        try:
            if folder and writing:
                folder.mkdir(parents=True, exist_ok=True)
                self._lock = lock_folder(folder)
            on_disk = path and (writing or path.exists())
            # With no name it stays in memory while it is small. Threads may take turns with it.
            name = str(path) if on_disk else ""
            self._db = sqlite3.connect(name, isolation_level=None, check_same_thread=False)
            self._migrate(path)
        except (OSError, sqlite3.Error) as error:
            raise InputError(self._fault(f"open the run folder {folder}", error)) from error
        self.generation: int = self.document("generation")["number"]
        self.oldest = 0
        self._unwritten_owners: dict[str, str] = {}

    def _migrate(self, path: Path | None) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise InputError(
                f"{path} has store format {version}, and this Flexure knows up to "
                f"{len(MIGRATIONS)}: upgrade Flexure to open it"
            )
        # A commit is then one append, which outlives the process; a power cut may undo the last.
        self._db.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA wal_autocheckpoint=8000;"
        )
        for number, script in enumerate(list(MIGRATIONS.values())[version:], version + 1):
            self._db.executescript(f"BEGIN; {script} PRAGMA user_version={number}; COMMIT;")

    @property
    def generations(self) -> tuple[int, int]:
        """The first and the last that it reads."""
        return self.oldest, self.generation

    def start_generation(self) -> None:
        self.generation += 1
        if self._lock:
            self.save("generation", {"number": self.generation})

    def has_older_replies(self) -> bool:
        """Whether any that it reads is of an earlier generation than the one that it writes."""
        query = "SELECT 1 FROM replies WHERE generation >= ? AND generation < ? LIMIT 1"
        return self._row(query, (self.oldest, self.generation)) is not None

    def generation_of(self, key: str) -> int | None:
        """That of the reply or the settled row which is read under this key."""
        query = """SELECT max(generation) FROM (
            SELECT generation FROM replies WHERE key = ?1
            UNION ALL SELECT generation FROM settled WHERE key = ?1
        ) WHERE generation BETWEEN ?2 AND ?3"""
        found: int | None = self._row(query, (key, *self.generations))[0]
        return found

    def time_of(self, generation: int) -> float | None:
        """When its first reply came. One with no reply rests on the last that has any."""
        query = """SELECT min(created) FROM replies
            WHERE generation = (SELECT max(generation) FROM replies WHERE generation <= ?)"""
        found: float | None = self._row(query, (generation,))[0]
        return found

    def served_in_turn(self, model: str) -> bool:
        """Whether, in the generation that it writes, one served model has given way to another."""
        query = """SELECT min(rowid), max(rowid) FROM replies
            WHERE generation = ? AND model = ? AND served_model IS NOT NULL
            GROUP BY served_model ORDER BY 1 LIMIT 2"""
        spans = list(self._rows(query, (self.generation, model)))
        return len(spans) == 2 and spans[0][1] < spans[1][0]

    def key_for_rows(self, key: str, rows: str) -> str:
        """For a model that sees more of its rows than the prompt holds.

        The first rows to ask a prompt keep its plain key, and with it any reply stored before.
        """
        return key if self.first_claim(key, rows) == rows else digest_of([key, rows])

    def first_claim(self, key: str, claim: str) -> str:
        """The first claim that was made on this key, which may be this one."""
        found = self._row("SELECT rows FROM owners WHERE key = ?", (key,))
        if not found and self._lock:
            self._write("INSERT INTO owners VALUES (?, ?)", key, claim)
            return claim
        return found[0] if found else self._unwritten_owners.setdefault(key, claim)

    def has(self, key: str) -> bool:
        query = "SELECT 1 FROM replies WHERE key = ? AND generation BETWEEN ? AND ?"
        return self._row(query, (key, *self.generations)) is not None

    def get(self, key: str) -> Reply | None:
        # Most keys that are asked for are missing, which the narrow query finds in half the time.
        if not self.has(key):
            return None
        row = self._row(
            "SELECT text, reasoning, reasoning_is_summary, stop, served_model, logprobs,"
            " tool_calls, seconds, steps, transcript, input_tokens, cached_tokens, output_tokens,"
            " reasoning_tokens, cache_written_tokens, cost"
            " FROM replies WHERE key = ? AND generation BETWEEN ? AND ?"
            " ORDER BY generation DESC LIMIT 1",
            (key, *self.generations),
        )
        text, reasoning, is_summary, stop, served, logprobs, calls, *rest = row
        seconds, steps, transcript, *tokens = rest
        counted = ("input", "cached", "output", "reasoning", "cache_written", "cost")
        return Reply(
            text=text,
            reasoning=reasoning,
            reasoning_is_summary=bool(is_summary),
            stop=stop,
            model=served,
            logprobs=tuple(map(tuple, json.loads(logprobs))) if logprobs else None,
            usage=Usage(**dict(zip(counted, tokens, strict=True))),
            tool_calls=tuple(ToolCall(*each) for each in json.loads(calls)) if calls else (),
            seconds=seconds,
            steps=tuple(json.loads(steps)) if steps else (),
            transcript=Transcript.from_json(json.loads(transcript)) if transcript else None,
        )

    def messages(self, key: str) -> tuple[Message, ...]:
        query = "SELECT messages, json_extract(settings, '$.messages') FROM replies WHERE key = ?"
        plain, rich = self._row(query, (key,)) or ("[]", None)
        return _turns(json.loads(plain), rich and json.loads(rich))

    def exchange(self, key: str) -> tuple[GivenRequest | None, str | None]:
        """The request that an agent made under this key, and the body of the reply to it."""
        query = """SELECT json_extract(settings, '$.request'), raw FROM replies
            WHERE key = ? AND generation BETWEEN ? AND ? ORDER BY generation DESC LIMIT 1"""
        request, raw = self._row(query, (key, *self.generations)) or (None, None)
        return GivenRequest(*json.loads(request)) if request else None, raw

    def put(self, key: str, model: str, prompt: Prompt, reply: Reply) -> None:
        usage = reply.usage
        self._write(
            _INSERT_REPLY,
            *(key, self.generation, time.time(), model, prompt.condition, prompt.sample),
            *(json.dumps(prompt.settings.given() | prompt.given()), json.dumps(_texts(prompt))),
            *(reply.text, reply.reasoning, reply.reasoning_is_summary, reply.stop),
            *(usage.input, usage.cached, usage.output, usage.reasoning, reply.model),
            *(json.dumps(reply.logprobs) if reply.logprobs else None, reply.raw),
            json.dumps(calls_to_json(reply)) if reply.tool_calls else None,
            *(usage.cache_written, usage.cost, reply.seconds),
            json.dumps(reply.steps) if reply.steps else None,
            json.dumps(reply.transcript.to_json()) if reply.transcript else None,
        )

    def extra_bodies(self) -> list[Any]:
        query = """SELECT json_extract(settings, '$.extra_body') FROM replies
            UNION SELECT json_extract(prompt, '$[3].extra_body') FROM deferred"""
        return [json.loads(body) for (body,) in self._rows(query) if body]

    def failure(self, key: str) -> CallError | None:
        """Why this call was last given up. It is no reply, so the next run tries it again."""
        query = "SELECT message, cause FROM failures WHERE key = ?"
        row = self._row(query, (key,))
        return CallError(*row) if row else None

    def put_failure(self, key: str, error: CallError) -> None:
        message = str(error).encode(errors="replace").decode()
        self._write("INSERT OR REPLACE INTO failures VALUES (?, ?, ?)", key, error.cause, message)

    def failures(self) -> dict[str, CallError]:
        rows = self._rows("SELECT key, message, cause FROM failures")
        return {key: CallError(message, cause) for key, message, cause in rows}

    def defer(self, key: str, prompt: Prompt) -> None:
        """Keeps a prompt for a batch, whose reply may be taken in by another run."""
        settings = prompt.settings.given()
        parts = [_texts(prompt), prompt.condition, prompt.sample, settings, prompt.given()]
        statement = "INSERT OR IGNORE INTO deferred VALUES (?, ?, ?)"
        self._write(statement, key, json.dumps(parts), prompt.shared)

    def deferred(self, key: str) -> Prompt | None:
        query = "SELECT prompt, shared FROM deferred WHERE key = ?"
        row = self._row(query, (key,))
        if row is None:
            return None
        turns, condition, sample, settings, *own = json.loads(row[0])
        given = own[0] if own else {}
        return Prompt(
            messages=_turns(turns, given.get("messages")),
            condition=condition,
            sample=sample,
            settings=Settings(**settings),
            schema=json.loads(given.get("schema", "null")),
            tools=tuple(given.get("tools", ())),
            explains_schema=given.get("explains_schema", False),
            shared=row[1],
        )

    def settled(self, key: str) -> Any:
        """What a bulk job has decided, such as a row's answer. It ages as replies do."""
        query = "SELECT body FROM settled WHERE key = ? AND generation >= ?"
        row = self._row(query, (key, self.oldest))
        return json.loads(row[0]) if row else None

    def has_settled(self, prefix: str) -> bool:
        query = "SELECT 1 FROM settled WHERE key > ?1 AND key < ?1 || '~' LIMIT 1"
        return self._row(query, (prefix,)) is not None

    def settle(self, bodies: Mapping[str, Any]) -> None:
        """All in one statement, so that they are committed together.

        A row that is only brought up to date, as by a new grader, keeps its generation.
        """
        self._write(
            """INSERT INTO settled SELECT key, ?1, value FROM json_each(?2) WHERE true
            ON CONFLICT DO UPDATE
            SET body = excluded.body, generation = iif(generation >= ?3, generation, ?1)""",
            *(self.generation, json.dumps(bodies), self.oldest),
        )

    def drop_older(self) -> None:
        """Reads only its own generation's replies from now on.

        What it has settled may rest on older ones, and so is settled again.
        """
        self.oldest = self.generation
        self._write("DELETE FROM settled WHERE generation = ?", self.generation)

    def document(self, name: str, default: Any = None) -> Any:
        row = self._row("SELECT body FROM documents WHERE name = ?", (name,))
        return json.loads(row[0]) if row else default

    def documents(self, prefix: str) -> list[Any]:
        """All whose names start so, in the order saved."""
        query = "SELECT body FROM documents WHERE instr(name, ?) = 1 ORDER BY rowid"
        return [json.loads(body) for (body,) in self._rows(query, (prefix,))]

    def save(self, name: str, body: Any) -> None:
        self._write("INSERT OR REPLACE INTO documents VALUES (?, ?)", name, json.dumps(body))

    def forget(self, name: str) -> None:
        self._write("DELETE FROM documents WHERE name = ?", name)

    def forget_all(self, prefix: str) -> None:
        self._write("DELETE FROM documents WHERE instr(name, ?) = 1", prefix)

    def move(self, prefix: str, new_prefix: str) -> None:
        """Renames documents, in place of any that start with the new prefix."""
        self.forget_all(new_prefix)
        renaming = "UPDATE documents SET name = ? || substr(name, ?) WHERE instr(name, ?) = 1"
        self._write(renaming, new_prefix, len(prefix) + 1, prefix)

    def copy_to(self, folder: Path, prefix: str, keys: Sequence[str]) -> None:
        """Makes a store there with the documents that start so, and what it reads for the keys."""
        Store(folder).close()
        keys = [*keys, *(step for reply in map(self.get, keys) if reply for step in reply.steps)]
        wanted, listed = "key IN (SELECT value FROM json_each(?))", json.dumps(keys)
        self._write("ATTACH ? AS copy", str(folder / FILE_NAME))
        for table, condition, *values in (
            ("replies", f"{wanted} AND generation BETWEEN ? AND ?", listed, *self.generations),
            ("failures", wanted, listed),
            ("owners", wanted, listed),
            ("documents", "instr(name, ?) = 1 OR name = 'generation' ORDER BY rowid", prefix),
        ):
            copying = f"INSERT OR REPLACE INTO copy.{table} SELECT * FROM main.{table}"
            self._write(f"{copying} WHERE {condition}", *values)
        self._write("DETACH copy")

    @contextmanager
    def one_commit(self) -> Iterator[None]:
        """What was written before an error is kept, since it was paid for."""
        self._write("BEGIN IMMEDIATE")
        try:
            yield
        finally:
            if self._db.in_transaction:
                self._write("COMMIT")

    def _write(self, statement: str, *values: Any) -> None:
        try:
            self._db.execute(statement, values)
        except sqlite3.DatabaseError as error:
            raise StopRun(self._fault("write to the run folder", error)) from error

    def _row(self, query: str, values: Sequence[Any] = ()) -> Any:
        return next(iter(self._rows(query, values)), None)

    def _rows(self, query: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise StopRun(self._fault("read the run folder", error)) from error

    def _fault(self, action: str, error: Exception) -> str:
        if type(error) is not sqlite3.DatabaseError and "decode" not in str(error):
            return f"cannot {action}: {error}"
        return (
            f"{self._file} is damaged ({error}). `sqlite3 {FILE_NAME} .recover` can save most of "
            "its replies into a new file; another --out asks them again"
        )

    def close(self) -> None:
        self._db.close()
        if self._lock:
            self._lock.close()


def lock_folder(folder: Path) -> sqlite3.Connection:
    """Keeps a second run out, which would pay for the same calls. Ends with the process."""
    lock = sqlite3.connect(folder / ".lock", timeout=0.5, isolation_level=None)
    try:
        lock.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE;")
    except sqlite3.OperationalError as error:
        lock.close()
        if error.sqlite_errorname != "SQLITE_BUSY":
            raise
        raise InputError(f"another run is using {folder}: wait, or choose another --out") from None
    return lock
