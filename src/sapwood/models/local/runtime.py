"""The decoding loop: it reuses the last prompt's prefix, checks guesses in bulk and follows a schema."""

import functools
import random
import threading
from dataclasses import dataclass
from typing import Any

import llguidance
import llguidance.hf
import torch
import transformers

from sapwood.models.local.chat import Chat
from sapwood.models.local.draft import Lookup
from sapwood.models.local.weights import load_weights

# A prompt is read in pieces of this many tokens, and can be cancelled between them.
PIECE = 256
# Tokens less likely than this share of the likeliest are never sampled: one of them can ruin a whole file.
MIN_P = 0.05
# Free whitespace lets a small model pad its JSON without end.
JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


@dataclass(frozen=True, slots=True)
class Generation:
    text: str
    tokens: int
    complete: bool


class _InPlaceLayer(transformers.DynamicLayer):  # type: ignore[misc]
    """A cache layer with room to spare. The stock one copies all its keys and values for every token."""

    _room: Any = None

    def update(self, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        start = self.get_seq_length()
        end = start + key_states.shape[-2]
        if self._room is None or end > self._room[0].shape[-2]:
            states = super().update(key_states, value_states)
            self._room = [torch.nn.functional.pad(each, (0, 0, 0, end // 2)) for each in states]
        else:
            self._room[0][..., start:end, :], self._room[1][..., start:end, :] = key_states, value_states
        keys, values = self.keys, self.values = [each[..., :end, :] for each in self._room]
        return keys, values


class Runtime:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        config = model.config.get_text_config()
        self.context: int = getattr(config, "max_position_embeddings", tokenizer.model_max_length)
        ends = model.generation_config.eos_token_id
        self._ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
        self._vocabulary = llguidance.hf.from_tokenizer(tokenizer, config.vocab_size, sorted(self._ends))
        self._chat = Chat(tokenizer)
        self._cache: Any = None
        # The tokens whose keys and values are in the cache.
        self._cached: list[int] = []

    def encode(self, chat: list[dict[str, str]]) -> list[int]:
        text = self._chat.render([turn | {"content": self._chat.quote(turn["content"])} for turn in chat])
        return [token for token, _ in self._chat.tokens(text)]

    def generate(
        self,
        prompt: list[int],
        *,
        limit: int,
        temperature: float,
        schema: dict[str, Any] | None,
        seed: str,
        stop: threading.Event,
    ) -> Generation:
        """Each token is sampled as usual. A guess only saves time, when the sample turns out to equal it."""
        grammar = None if schema is None else self._grammar(schema)
        # With the prompt in the seed, a resumed run does not replay the random numbers of its first requests.
        generator = torch.Generator().manual_seed(random.Random(f"{seed}/{prompt}").getrandbits(63))
        text, end, complete = Lookup(prompt), len(prompt) + limit, False
        with torch.inference_mode():
            self._read(prompt[:-1], stop)
            while not complete and len(text.tokens) < end and not stop.is_set():
                guess = (grammar and grammar.compute_ff_tokens()) or text.guess()
                guess = guess[: end - len(text.tokens) - 1]
                rows = self._forward([text.tokens[-1], *guess], keep=len(guess) + 1)
                for logits, guessed in zip(rows, [*guess, None], strict=True):
                    text.append(token := _sample(logits, temperature, grammar, generator))
                    complete = token in self._ends or (grammar is not None and grammar.is_stopped())
                    if complete or token != guessed:
                        break
                self._keep(len(text.tokens) - 1)
        tokens = text.tokens[len(prompt) :]
        words = [token for token in tokens if token not in self._ends]
        return Generation(self.tokenizer.decode(words, clean_up_tokenization_spaces=False), len(tokens), complete)

    def _grammar(self, schema: dict[str, Any]) -> Any:
        rules = llguidance.LLMatcher.grammar_from_json_schema(schema, defaults=JSON_STYLE)
        grammar = llguidance.LLMatcher(self._vocabulary, rules, log_level=0)
        if grammar.is_error():
            raise ValueError(f"This JSON schema cannot be enforced: {grammar.get_error()}")
        return grammar

    def _read(self, tokens: list[int], stop: threading.Event) -> None:
        """Make the cache hold exactly these tokens, keeping the prefix that it already has."""
        shared = 0
        while shared < min(len(tokens), len(self._cached)) and tokens[shared] == self._cached[shared]:
            shared += 1
        self._keep(shared)
        for start in range(shared, len(tokens), PIECE):
            if not stop.is_set():
                self._forward(tokens[start : start + PIECE], keep=1)

    def _keep(self, count: int) -> None:
        if count:
            self._cache.crop(count - len(self._cached))
        else:
            self._cache = transformers.Cache(layer_class_to_replicate=_InPlaceLayer)
        del self._cached[count:]

    def _forward(self, tokens: list[int], keep: int) -> Any:
        """Add tokens to the cache, and return the logits that follow the last `keep` of them."""
        # If this fails half-way, the cache is of no use to the next request.
        cached, self._cached = self._cached, []
        inputs = torch.tensor([tokens], device=self.model.device)
        logits = self.model(inputs, cache=self._cache, use_cache=True, logits_to_keep=keep).logits
        self._cached = cached + tokens
        return logits[0, -keep:].float().cpu()


def _sample(logits: Any, temperature: float, grammar: Any, generator: Any) -> int:
    if grammar is not None:
        allowed = torch.frombuffer(bytearray(grammar.compute_logit_bias()), dtype=torch.uint8)
        logits = logits.masked_fill(allowed[: len(logits)] == 0, -torch.inf)
    if temperature > 0:
        weights = torch.exp((logits - logits.max()) / temperature)
        token = int(torch.multinomial(weights * (weights >= MIN_P), 1, generator=generator))
    else:
        token = int(logits.argmax())
    if grammar is not None and not grammar.consume_token(token):
        raise ValueError(f"This JSON schema cannot be enforced: {grammar.get_error()}")
    return token


@functools.cache
def load(name: str) -> Runtime:
    return Runtime(*load_weights(name))
