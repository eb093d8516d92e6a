"""Any MCP server with a search tool as a source. No other tool of it is ever called."""

import os
import re
import shlex
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.types import Tool

from sapwood.agents.research.mcp_results import _content, _records
from sapwood.agents.research.passages import Passage, SourceError, split
from sapwood.agents.research.web import fetch
from sapwood.errors import UsageError
from sapwood.text import list_some, one_line

SECONDS = 120
MAX_RESULT_CHARACTERS = 1_000_000
WEB = ("http://", "https://")


class McpSearch:
    def __init__(self, written: str, folder: Path) -> None:
        """`written` is an address or a command line. It may end in `#TOOL`."""
        tool = re.search(r"#([\w.-]+)$", written)
        self._server = written[: tool.start()] if tool else written
        self._wanted = tool[1] if tool else ""
        self._folder = folder
        self._named = [self._server] * self._server.startswith(WEB)
        self._results: dict[str, list[Passage]] = {}
        self._documents: dict[str, dict[Passage, None]] = {}

    async def choose_tool(self) -> None:
        async with self._connected() as client:
            page = await client.list_tools()
            tools = page.tools
            while page.next_cursor and len(tools) < 1000:
                page = await client.list_tools(cursor=page.next_cursor)
                tools += page.tools
        fitting = [tool for tool in tools if _query_argument(tool) and self._is_wanted(tool)]
        if not fitting:
            raise UsageError(
                f"The MCP server {self._server!r} has no {self._wanted or 'search'} tool that takes a query alone. "
                f"Its tools: {list_some([tool.name for tool in tools], 30) or 'none'}. End the source "
                "in #TOOL to pick one."
            )
        self._tool = min(fitting, key=lambda tool: len(tool.name))

    def _is_wanted(self, tool: Tool) -> bool:
        if self._wanted:
            return tool.name == self._wanted
        harmful = tool.annotations and tool.annotations.destructive_hint
        return "search" in tool.name.lower().replace("research", "") and not harmful

    async def search(self, query: str, start: int, count: int) -> list[Passage]:
        if query not in self._results:
            async with self._connected() as client:
                result = await client.call_tool(self._tool.name, {_query_argument(self._tool): query})
            blocks = [_content(block) for block in result.content]
            if result.is_error:
                raise SourceError(f"{self._tool.name} failed: {one_line(' '.join(map(str, blocks)), 200)}")
            records = [*_records(result.structured_content, query)] or [*_records(blocks, query)]
            found = []
            for link, title, text in records:
                source = link or f"mcp:{self._tool.name}({one_line(query, 100)})"
                text = text[:MAX_RESULT_CHARACTERS].encode(errors="replace").decode()
                parts = [Passage(source, part, title) for part in split(text)]
                found += parts[:2] if link else parts
                self._documents.setdefault(source, {}).update(dict.fromkeys(parts))
            self._results[query] = found
        return self._results[query][start : start + count]

    async def document(self, passage: Passage) -> list[Passage]:
        given = list(self._documents[passage.source])
        if len(given) > 2 or not passage.source.startswith(WEB):
            return given
        return await (await fetch(passage.source, self._named)).passages(passage)

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        """A connection for each call, as hours may pass between two."""
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                server = os.path.expandvars(self._server) if self._named else stdio_client(self._command(), log)
                async with Client(server, read_timeout_seconds=SECONDS, validate_tool_results=False) as client:
                    yield client
            except Exception as error:  # Each transport has errors of its own, and wraps them in groups.
                while isinstance(error, ExceptionGroup):
                    error = error.exceptions[0]
                log.seek(0)
                said = one_line(f"{error}. {log.read()[-300:]}", 500)
                raise SourceError(f"the MCP server {self._server!r} failed: {said}") from None

    def _command(self) -> StdioServerParameters:
        """The server gets a bare environment, and what `NAME=$NAME` before its command adds."""
        words, env = [os.path.expanduser(os.path.expandvars(word)) for word in shlex.split(self._server)], {}
        while words and (setting := re.fullmatch(r"(\w+)=(.*)", words[0])):
            env[setting[1]] = setting[2]
            words.pop(0)
        if not words:
            raise ValueError("no command is given")
        return StdioServerParameters(command=words[0], args=words[1:], env=env, cwd=self._folder)


def _query_argument(tool: Tool) -> str:
    """The one argument that it needs, or else the likeliest that it takes."""
    properties, required = tool.input_schema.get("properties", {}), tool.input_schema.get("required", [])
    names = required or sorted(properties, key=lambda name: name not in ("query", "q"))
    takes_text = names and properties.get(names[0], {}).get("type", "string") == "string"
    return str(names[0]) if takes_text and len(required) < 2 else ""
