"""HTTP over bare sockets. A real client would take more time than the route that it measures."""

import asyncio
import re
import time
from collections import defaultdict

import httpx

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]
REUSED_WITHIN_SECONDS = 2  # after five, the server may be closing it just then


async def post(connection: Connection, path: str, token: str, body: bytes) -> tuple[int, bytes]:
    reader, writer = connection
    head = f"POST {path} HTTP/1.1\r\nHost: api\r\nAuthorization: {token}\r\n"
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    answer = await reader.readuntil(b"\r\n\r\n")
    (length,) = re.findall(rb"content-length: (\d+)", answer)
    return int(answer.split()[1]), await reader.readexactly(int(length))


class Sockets(httpx.AsyncBaseTransport):
    """For the stand-in's front end, in a run with no retries."""

    def __init__(self) -> None:
        self._idle: dict[int | None, list[tuple[float, Connection]]] = defaultdict(list)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, idle = request.url, self._idle[request.url.port]
        if idle and idle[-1][0] > time.monotonic() - REUSED_WITHIN_SECONDS:
            _, connection = idle.pop()
        else:
            connection = await asyncio.open_connection(url.host, url.port)
        token = request.headers["Authorization"]
        status, body = await post(connection, url.path, token, request.content)
        idle.append((time.monotonic(), connection))
        return httpx.Response(status, content=body)
