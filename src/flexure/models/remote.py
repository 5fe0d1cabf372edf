"""A model behind an HTTP endpoint."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from flexure.core import CallError, FlexureError, InputError, Prompt, Reply, StopRun
from flexure.models import anthropic, openai
from flexure.models.address import Address, find_proxy, hide, parse_address
from flexure.models.base import Model
from flexure.models.dialect import Body, Dialect
from flexure.models.failures import complaint, failure
from flexure.models.providers import Provider
from flexure.models.reading import BodyReader, decode
from flexure.models.replies import flag_shortened, storable

if TYPE_CHECKING:
    import aiohttp

# `timeout` bounds silence. An endpoint can drip keep-alives for ever, so a call has an end too.
DEADLINE_IN_TIMEOUTS = 12
_CONNECT_SECONDS = 20
_MOST_RESENDS = 3
_MOST_ERROR_BYTES = 2**16
_LONGEST_MESSAGE = 700


class _Refused(Exception):
    """A 400 or 422, which a changed request may get past."""

    def __init__(self, error: CallError | StopRun, complaint: str) -> None:
        self.error, self.complaint = error, complaint


class RemoteModel(Model):
    """`name` is `PROVIDER/MODEL`. `seller` is set only on the provider's own host."""

    def __init__(
        self,
        name: str,
        provider: Provider,
        *,
        base_url: str | None = None,
        timeout: float = 600,
        key: str | None = None,
        protocol: Any = None,
    ) -> None:
        self._protocol = protocol or (anthropic if provider.protocol == "anthropic" else openai)
        base_url = base_url or os.environ.get(provider.url_variable or "") or provider.url
        root = "" if provider.seller else "/v1"
        self._address = parse_address(base_url, self._protocol.PATH, root=root)
        at_home = self._address.host == parse_address(provider.url, "").host
        self._key = key or os.environ.get(provider.key_variable, "").strip()
        self._key_variable = provider.key_variable
        self._secrets = [self._key, *self._address.secrets]
        self._dialect = (None if at_home else provider.foreign_dialect) or provider.dialect
        self._timeout = timeout
        self._session: aiohttp.ClientSession | None = None
        self._proxy: str | None = None
        self.name = name
        self.model_id = name.partition("/")[2]
        self.endpoint = hide(self._address.shown, self._secrets, shortest=16)
        self.seller = provider.seller if at_home else None
        self.concurrency = provider.concurrency
        self.least_thinking_budget = provider.least_thinking_budget

    async def __call__(self, prompt: Prompt) -> Reply:
        try:
            reply: Reply = self._protocol.read_reply(await self._exchange(prompt))
        except FlexureError as error:
            # What it was raised from may hold the URL or the headers.
            raise self.presentable(error) from None
        return flag_shortened(prompt, self._without_secrets(reply))

    def presentable(self, error: FlexureError) -> FlexureError:
        """The same error, with a message that names the model, is short and holds no secret."""
        message = storable(hide(f"{self.name}: {error}", self._secrets))
        if len(message) > _LONGEST_MESSAGE:
            message = message[:_LONGEST_MESSAGE] + "..."
        error.args = (message,)
        return error

    def route(self) -> tuple[Address, str, Dialect]:
        """The address, the key and the dialect, for a caller that makes its own requests."""
        return self._address, self._key, self._dialect

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _exchange(self, prompt: Prompt) -> Any:
        """Sends the prompt, and again only in a form that answers the endpoint's complaint."""
        refused: list[Body] = []
        request = self._protocol.build_request(self.model_id, prompt, self._dialect)
        while True:
            try:
                return await self._post(request)
            except _Refused as refusal:
                refused.append(request)
                dialect = self._dialect.mended(request, refusal.complaint)
                request = self._protocol.build_request(self.model_id, prompt, dialect)
                if request in refused or len(refused) > _MOST_RESENDS:
                    raise refusal.error from None
                self._dialect = dialect

    async def _post(self, request: Body) -> Any:
        import aiohttp

        session = self._session or self._open()
        # llama.cpp hangs up after a stream without saying so, which breaks the next call on that
        # connection. Without TLS a new one costs next to nothing.
        one_use = request.get("stream") and self._address.url.startswith("http:")
        try:
            async with session.post(
                self._address.url,
                data=_encode(request),
                headers={"Connection": "close"} if one_use else None,
                proxy=self._proxy,
                allow_redirects=False,  # a redirect would carry the key to another host
            ) as response:
                if response.status >= 300:
                    raise await self._failure(response, request)
                reader = BodyReader(self._protocol.Stream())
                while chunk := await response.content.readany():
                    reader.feed(chunk)
                return reader.finish()
        except (aiohttp.ClientError, OSError) as error:
            raise self._network_failure(error) from None

    def _open(self) -> "aiohttp.ClientSession":
        import aiohttp

        if self.seller and not self._key:
            raise InputError(f"set {self._key_variable} to your API key")
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{self._key_variable} holds characters that no API key has")
        self._proxy, secrets = find_proxy(self._address)
        self._secrets += secrets
        headers = {"Content-Type": "application/json", **self._protocol.headers(self._key)}
        if self._address.authorization:
            headers["Authorization"] = self._address.authorization
        self._session = aiohttp.ClientSession(
            headers=headers,
            # The runner bounds concurrency; a second, hidden queue would eat into the timeouts.
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(
                total=self._timeout * DEADLINE_IN_TIMEOUTS,
                sock_connect=min(self._timeout, _CONNECT_SECONDS),
                sock_read=self._timeout,
            ),
        )
        return self._session

    async def _failure(self, response: "aiohttp.ClientResponse", request: Body) -> Exception:
        data = b""
        while len(data) < _MOST_ERROR_BYTES and (chunk := await response.content.readany()):
            data += chunk
        try:
            body = decode(data)
        except CallError:
            body = data[:_MOST_ERROR_BYTES].decode("utf-8", "replace")
        error = failure(response.status, body, response.headers, _field_names(request))
        if response.status in (401, 403) and isinstance(error, StopRun):
            state = "comes from" if self._key else "is missing: set"
            return StopRun(f"{error}. The key {state} {self._key_variable}")
        particular = isinstance(error, CallError) and error.cause != "rejected"
        if response.status in (400, 422) and not particular:
            return _Refused(error, complaint(body))
        if response.status in (504, 524):
            self._start_streaming()
        return error

    def _network_failure(self, error: Exception) -> CallError | StopRun:
        import aiohttp

        where = self.endpoint + (" through the proxy" if self._proxy else "")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return failure(407 if error.status == 403 else error.status, "from the proxy")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return StopRun(
                f"the certificate of {where} is not trusted: check the base URL, or name your "
                f"own authority in SSL_CERT_FILE ({error.certificate_error})"
            )
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            reason = getattr(error, "os_error", "timed out")
            return CallError(f"cannot connect to {where}: {reason}", "unreachable")
        if isinstance(error, aiohttp.SocketTimeoutError):
            self._start_streaming()
            return CallError(f"timed out after {self._timeout:g} s of silence", "connection")
        if isinstance(error, TimeoutError):
            deadline = self._timeout * DEADLINE_IN_TIMEOUTS
            return CallError(f"timed out: unfinished after {deadline:g} s", "connection")
        return CallError(f"the connection broke: {type(error).__name__}: {error}", "connection")

    def _start_streaming(self) -> None:
        """A reply that outlasted a wait in silence would outlast the next one too."""
        self._dialect = replace(self._dialect, stream=True)

    def _without_secrets(self, reply: Reply) -> Reply:
        raw = hide(reply.raw or "", self._secrets, shortest=8)
        if raw == reply.raw:
            return reply
        # A dummy key such as "anything" can be a word of an honest answer.
        text, reasoning, model = (
            hide(part or "", self._secrets, shortest=16)
            for part in (reply.text, reply.reasoning, reply.model)
        )
        return replace(reply, text=text, reasoning=reasoning or None, model=model or None, raw=raw)


def _encode(request: Body) -> bytes:
    try:
        return json.dumps(request).encode()
    except (TypeError, ValueError) as error:
        raise InputError(f"the request cannot be written as JSON: {error}") from None


def _field_names(request: Body) -> Iterator[str]:
    for name, value in request.items():
        yield name
        if name in ("output_config", "reasoning") and isinstance(value, dict):
            yield from (f"{name}.{inner}" for inner in value)
