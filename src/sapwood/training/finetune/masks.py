"""A trajectory as tokens and labels: loss on the weighted replies alone, each after the prompt that a run gives."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import jinja2

from sapwood.models.local.chat import Chat
from sapwood.training.finetune.data import TrainingLine

Json = dict[str, Any]
# The label that PyTorch's cross-entropy ignores.
NO_LOSS = -100
# Rendered in place of a reply, to find where a template puts one.
PLACEHOLDER = "sapwood-reply"
# A template may trim a reply or drop its reasoning, so only this much of its end must survive.
REPLY_END_CHARACTERS = 20
TEMPLATE_ERRORS = (jinja2.TemplateError, TypeError)


class Labelled(NamedTuple):
    tokens: list[int]
    # For each token, itself or NO_LOSS.
    labels: list[int]
    # For each weighted reply, the number of tokens up to its end.
    reply_ends: list[int]


class _Span(NamedTuple):
    """Where a weighted reply lies in the rendered text, in characters."""

    start: int
    end: int


class Masker:
    def __init__(self, tokenizer: Any) -> None:
        self._chat = Chat(tokenizer)
        self.renders_tools = _renders_tools(self._chat)

    def examples(self, trajectory: TrainingLine) -> Iterator[Labelled]:
        """One example, unless the template rewrites earlier turns, as those that drop old reasoning do.

        Raises ValueError if the template fails.
        """
        messages, tools = self._template_input(trajectory)
        text = ""
        spans: list[_Span] = []
        for index, message in enumerate(messages):
            is_target = index > 0 and message["role"] == "assistant" and message["weight"]
            if not is_target:
                continue
            try:
                prompt = self._chat.render(messages[:index], tools)
                reply = self._render_reply(prompt, messages[:index], message, tools)
            except TEMPLATE_ERRORS as error:
                raise ValueError(f"the chat template refuses it: {error}") from None
            if not prompt.startswith(text):
                yield self._label(text, spans)
                spans = []
            text = prompt + reply
            spans.append(_Span(len(prompt), len(text)))
        yield self._label(text, spans)

    def _render_reply(self, prompt: str, earlier: list[Json], reply: Json, tools: list[Json] | None) -> str:
        """The text that the model should write after `prompt`."""
        whole = self._chat.render([*earlier, reply], tools, prompt=False).rstrip()
        opening = prompt
        # Some templates store a reply under another opening than the one that they prompt with.
        if not whole.startswith(prompt) and not prompt.rstrip().endswith("<think>"):
            with_placeholder = [*earlier, {"role": "assistant", "content": PLACEHOLDER}]
            opening = self._chat.render(with_placeholder, tools, prompt=False).rpartition(PLACEHOLDER)[0]
        rendered = whole[len(opening) :]
        reply_end = reply["content"].strip()[-REPLY_END_CHARACTERS:]
        follows_opening = bool(opening) and whole.startswith(opening)
        if not follows_opening or reply_end not in rendered:
            raise ValueError("the chat template does not put a reply after the prompt that it gives for one")
        return rendered

    def _label(self, text: str, spans: list[_Span]) -> Labelled:
        """A token bears loss if it ends inside a span. The last span runs to the end of the text."""
        tokens = []
        labels = []
        reply_ends = [0] * len(spans)
        current = 0
        for token, token_end in self._chat.tokens(text):
            if token_end > spans[current].end and current + 1 < len(spans):
                current += 1
            tokens.append(token)
            labels.append(token if token_end > spans[current].start else NO_LOSS)
            reply_ends[current] = len(tokens)
        return Labelled(tokens, labels, reply_ends)

    def _template_input(self, trajectory: TrainingLine) -> tuple[list[Json], list[Json] | None]:
        """The messages and the tools, as the template takes them."""
        line = trajectory.model_dump(include={"messages", "tools"}, exclude_none=True)
        # As JSON text, every string in the line is quoted at once.
        line = json.loads(self._chat.quote(json.dumps(line, ensure_ascii=False)))
        messages = line["messages"]
        tools = line.get("tools")
        if not self.renders_tools:
            messages = list(_with_tools_as_text(messages, tools))
            tools = None
        return _with_alternating_roles(messages), tools


def _with_alternating_roles(messages: list[Json]) -> list[Json]:
    """As a local model is prompted: many templates insist that roles alternate."""
    joined: list[Json] = []
    for message in messages:
        previous_role = joined[-1]["role"] if joined else None
        if message["role"] == previous_role and previous_role in ("system", "user"):
            joined[-1]["content"] += f"\n\n{message['content']}"
        else:
            joined.append({key: value for key, value in message.items() if value != []})
    return joined


def _renders_tools(chat: Chat) -> bool:
    """Whether a definition, words beside two calls, the calls and their results all survive the template."""
    tool = {"name": "look", "description": "probe0", "parameters": {"type": "object", "properties": {}}}
    calls = [
        {"id": "call00001", "type": "function", "function": {"name": "look", "arguments": {"at": "probe2"}}},
        {"id": "call00002", "type": "function", "function": {"name": "look", "arguments": {"at": "probe3"}}},
    ]
    messages: list[Json] = [
        {"role": "user", "content": "Look."},
        {"role": "assistant", "content": "probe1", "tool_calls": calls},
        {"role": "tool", "content": "probe4", "tool_call_id": "call00001"},
        {"role": "tool", "content": "probe5", "tool_call_id": "call00002"},
    ]
    try:
        text = chat.render(messages, [{"type": "function", "function": tool}])
    except TEMPLATE_ERRORS:
        return False
    return all(probe in text for probe in ("probe0", "probe1", "probe2", "probe3", "probe4", "probe5"))


def _with_tools_as_text(messages: list[Json], tools: list[Json] | None) -> Iterator[Json]:
    """Tools written into the messages, so that the template stays the one that the model runs with."""
    for index, message in enumerate(messages):
        role = message["role"]
        parts = []
        if role == "tool":
            role = "user"
            parts.append(_tagged("tool_response", message["content"]))
        elif message["content"]:
            parts.append(message["content"])
        for call in message.get("tool_calls", ()):
            parts.append(_tagged("tool_call", call["function"]))
        if tools and index == 0:
            parts.append(_tagged("tools", tools))
        yield {"role": role, "content": "\n".join(parts), "weight": message["weight"]}


def _tagged(tag: str, body: Any) -> str:
    text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    return f"<{tag}>\n{text}\n</{tag}>"
