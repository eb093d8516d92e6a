"""A trajectory as tokens and labels: loss on the weighted replies alone, each after the prompt that a run gives."""

import json
from collections.abc import Iterator
from typing import Any

import jinja2

from sapwood.models.local.chat import Chat
from sapwood.training.finetune.data import TrainingLine

Json = dict[str, Any]
NO_LOSS = -100
MARK = "sapwood-reply"


class Masker:
    def __init__(self, tokenizer: Any) -> None:
        self._chat = Chat(tokenizer)
        self.renders_tools = self._probe()

    def examples(self, trajectory: TrainingLine) -> Iterator[tuple[list[int], list[int], list[int]]]:
        """Tokens, labels, and the length at which each weighted reply ends. Raises ValueError if the template fails.

        That is one example, unless the template rewrites earlier turns, as those that drop old reasoning do.
        """
        turns, tools = self._turns(trajectory)
        text, spans = "", list[tuple[int, int]]()
        for at, turn in enumerate(turns):
            if at and turn["role"] == "assistant" and turn["weight"]:
                try:
                    prompt = self._chat.render(turns[:at], tools)
                    whole = prompt + self._reply(prompt, turns[:at], turn, tools)
                except (jinja2.TemplateError, TypeError) as error:
                    raise ValueError(f"the chat template refuses it: {error}") from None
                if not prompt.startswith(text):
                    yield self._labelled(text, spans)
                    spans = []
                text = whole
                spans.append((len(prompt), len(whole)))
        yield self._labelled(text, spans)

    def _reply(self, prompt: str, before: list[Json], turn: Json, tools: list[Json] | None) -> str:
        whole = self._chat.render([*before, turn], tools, prompt=False).rstrip()
        opening = prompt
        # Some templates store a reply under another opening than the one that they prompt with.
        if not whole.startswith(prompt) and not prompt.rstrip().endswith("<think>"):
            marked = [*before, {"role": "assistant", "content": MARK}]
            opening = self._chat.render(marked, tools, prompt=False).rpartition(MARK)[0]
        if not (opening and whole.startswith(opening) and turn["content"].strip()[-20:] in whole[len(opening) :]):
            raise ValueError("the chat template does not put a reply after the prompt that it gives for one")
        return whole[len(opening) :]

    def _labelled(self, text: str, spans: list[tuple[int, int]]) -> tuple[list[int], list[int], list[int]]:
        tokens, labels, ends, at = [], [], [0] * len(spans), 0
        for token, end in self._chat.tokens(text):
            at += end > spans[at][1] and at + 1 < len(spans)
            tokens.append(token)
            labels.append(token if end > spans[at][0] else NO_LOSS)
            ends[at] = len(tokens)
        return tokens, labels, ends

    def _turns(self, trajectory: TrainingLine) -> tuple[list[Json], list[Json] | None]:
        said = trajectory.model_dump(include={"messages", "tools"}, exclude_none=True)
        said = json.loads(self._chat.quote(json.dumps(said, ensure_ascii=False)))
        messages, tools = said["messages"], said.get("tools")
        if not self.renders_tools:
            messages, tools = list(_as_text(messages, tools)), None
        turns: list[Json] = []
        for message in messages:
            # As a local model is prompted: many templates insist that roles alternate.
            if turns and turns[-1]["role"] == message["role"] in ("system", "user"):
                turns[-1]["content"] += f"\n\n{message['content']}"
            else:
                turns.append({key: value for key, value in message.items() if value != []})
        return turns, tools

    def _probe(self) -> bool:
        """Whether a definition, words beside two calls, the calls and their results all survive the template."""
        ids = ["call00001", "call00002"]
        tool = {"name": "look", "description": "probe0", "parameters": {"type": "object", "properties": {}}}
        calls = [
            {"id": each, "type": "function", "function": {"name": "look", "arguments": {"at": f"probe{number}"}}}
            for number, each in enumerate(ids, 2)
        ]
        turns: list[Json] = [
            {"role": "user", "content": "Look."},
            {"role": "assistant", "content": "probe1", "tool_calls": calls},
            *({"role": "tool", "content": f"probe{n}", "tool_call_id": each} for n, each in enumerate(ids, 4)),
        ]
        try:
            text = self._chat.render(turns, [{"type": "function", "function": tool}])
        except (jinja2.TemplateError, TypeError):
            return False
        return all(f"probe{number}" in text for number in range(6))


def _as_text(messages: list[Json], tools: list[Json] | None) -> Iterator[Json]:
    """Tools written into the messages, so that the template stays the one that the model runs with."""

    def tagged(tag: str, body: Any) -> str:
        return f"<{tag}>\n{body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)}\n</{tag}>"

    for at, message in enumerate(messages):
        role, parts = message["role"], [message["content"]]
        if role == "tool":
            role, parts = "user", [tagged("tool_response", message["content"])]
        parts += [tagged("tool_call", call["function"]) for call in message.get("tool_calls", ())]
        parts += [tagged("tools", tools)] if tools and not at else []
        yield {"role": role, "content": "\n".join(filter(None, parts)), "weight": message["weight"]}
