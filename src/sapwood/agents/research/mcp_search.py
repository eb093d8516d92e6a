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

from sapwood.agents.research.mcp_results import SearchResult, block_data, results_in
from sapwood.agents.research.passages import WEB_PREFIXES, Passage, SourceError, split
from sapwood.agents.research.web import fetch
from sapwood.errors import UsageError
from sapwood.text import list_some, one_line

TIMEOUT_SECONDS = 120
MAX_TOOLS = 1000
MAX_RESULT_CHARACTERS = 1_000_000
# A search shows this many passages of a result that has a link. A result with no more is taken for an excerpt.
EXCERPT_PASSAGES = 2
USUAL_QUERY_ARGUMENTS = ("query", "q")


class McpSearch:
    def __init__(self, written: str, folder: Path) -> None:
        """`written` is an address or a command line. It may end in `#TOOL`."""
        self._server = written
        self._named_tool = ""
        if suffix := re.search(r"#([\w.-]+)$", written):
            self._server = written[: suffix.start()]
            self._named_tool = suffix[1]
        self._folder = folder
        self._is_remote = self._server.startswith(WEB_PREFIXES)
        self._passages_by_query: dict[str, list[Passage]] = {}
        # Each citation's passages, as an ordered set.
        self._documents: dict[str, dict[Passage, None]] = {}

    async def choose_tool(self) -> None:
        tools = await self._list_tools()
        fitting = [tool for tool in tools if _query_argument(tool) and self._is_wanted(tool)]
        if not fitting:
            names = list_some([tool.name for tool in tools], 30) or "none"
            raise UsageError(
                f"The MCP server {self._server!r} has no {self._named_tool or 'search'} tool that takes a query alone. "
                f"Its tools: {names}. End the source in #TOOL to pick one."
            )
        self._tool = min(fitting, key=lambda tool: len(tool.name))

    async def search(self, query: str, start: int, count: int) -> list[Passage]:
        if query not in self._passages_by_query:
            passages = []
            for result in await self._call_tool(query):
                passages += self._keep(result, query)
            self._passages_by_query[query] = passages
        return self._passages_by_query[query][start : start + count]

    async def document(self, passage: Passage) -> list[Passage]:
        given = list(self._documents[passage.source])
        if len(given) > EXCERPT_PASSAGES or not passage.source.startswith(WEB_PREFIXES):
            return given
        named = [self._server] if self._is_remote else []
        page = await fetch(passage.source, named)
        return await page.passages(passage)

    async def _list_tools(self) -> list[Tool]:
        async with self._connected() as client:
            page = await client.list_tools()
            tools = page.tools
            while page.next_cursor and len(tools) < MAX_TOOLS:
                page = await client.list_tools(cursor=page.next_cursor)
                tools += page.tools
        return tools

    def _is_wanted(self, tool: Tool) -> bool:
        if self._named_tool:
            return tool.name == self._named_tool
        if tool.annotations and tool.annotations.destructive_hint:
            return False
        return "search" in tool.name.lower().replace("research", "")

    async def _call_tool(self, query: str) -> list[SearchResult]:
        async with self._connected() as client:
            reply = await client.call_tool(self._tool.name, {_query_argument(self._tool): query})
        blocks = [block_data(block) for block in reply.content]
        if reply.is_error:
            message = " ".join(map(str, blocks))
            raise SourceError(f"{self._tool.name} failed: {one_line(message, 200)}")
        return list(results_in(reply.structured_content, query)) or list(results_in(blocks, query))

    def _keep(self, result: SearchResult, query: str) -> list[Passage]:
        """Keep the whole result for `document`, and return the passages that a search shows of it."""
        citation = result.link or f"mcp:{self._tool.name}({one_line(query, 100)})"
        text = result.text[:MAX_RESULT_CHARACTERS].encode(errors="replace").decode()
        passages = [Passage(citation, part, result.title) for part in split(text)]
        self._documents.setdefault(citation, {}).update(dict.fromkeys(passages))
        if result.link:
            return passages[:EXCERPT_PASSAGES]
        return passages

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        """A connection for each call, as hours may pass between two."""
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
            try:
                server = os.path.expandvars(self._server) if self._is_remote else stdio_client(self._command(), stderr)
                async with Client(server, read_timeout_seconds=TIMEOUT_SECONDS, validate_tool_results=False) as client:
                    yield client
            except Exception as error:  # Each transport has errors of its own, and wraps them in groups.
                while isinstance(error, ExceptionGroup):
                    error = error.exceptions[0]
                stderr.seek(0)
                details = one_line(f"{error}. {stderr.read()[-300:]}", 500)
                raise SourceError(f"the MCP server {self._server!r} failed: {details}") from None

    def _command(self) -> StdioServerParameters:
        """The server gets a bare environment, and what `NAME=$NAME` before its command adds."""
        words = [os.path.expanduser(os.path.expandvars(word)) for word in shlex.split(self._server)]
        env = {}
        while words and (assignment := re.fullmatch(r"(\w+)=(.*)", words[0])):
            env[assignment[1]] = assignment[2]
            words.pop(0)
        if not words:
            raise ValueError("no command is given")
        return StdioServerParameters(command=words[0], args=words[1:], env=env, cwd=self._folder)


def _query_argument(tool: Tool) -> str:
    """The one argument that it needs, or else the likeliest that it takes. Empty if a query alone won't do."""
    properties = tool.input_schema.get("properties", {})
    required = tool.input_schema.get("required", [])
    names = required or sorted(properties, key=lambda name: name not in USUAL_QUERY_ARGUMENTS)
    if not names:
        return ""
    takes_text = properties.get(names[0], {}).get("type", "string") == "string"
    if not takes_text or len(required) > 1:
        return ""
    return str(names[0])
