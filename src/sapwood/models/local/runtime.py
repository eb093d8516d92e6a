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
PIECE_TOKENS = 256
# Tokens less likely than this share of the likeliest are never sampled: one of them can ruin a whole file.
MIN_P = 0.05
# Free whitespace lets a small model pad its JSON without end.
JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# torch's seed must fit in a signed 64-bit integer.
SEED_BITS = 63


@dataclass(frozen=True, slots=True)
class Generation:
    text: str
    tokens: int
    # Whether the model ended it, and no limit or cancellation did.
    complete: bool


class _InPlaceLayer(transformers.DynamicLayer):  # type: ignore[misc]
    """A cache layer with room to spare. The stock one copies all its keys and values for every token."""

    # These hold the keys and values, followed by unused positions.
    _key_buffer: Any = None
    _value_buffer: Any = None

    def update(self, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        start = self.get_seq_length()
        end = start + key_states.shape[-2]
        if self._key_buffer is None or end > self._key_buffer.shape[-2]:
            all_keys, all_values = super().update(key_states, value_states)
            # Growing by half each time keeps the copying linear in the length.
            padding = (0, 0, 0, end // 2)
            self._key_buffer = torch.nn.functional.pad(all_keys, padding)
            self._value_buffer = torch.nn.functional.pad(all_values, padding)
        else:
            self._key_buffer[..., start:end, :] = key_states
            self._value_buffer[..., start:end, :] = value_states
        self.keys = self._key_buffer[..., :end, :]
        self.values = self._value_buffer[..., :end, :]
        return self.keys, self.values


class Runtime:
    """A loaded model, with the cache of its latest request. It serves one request at a time."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model = model
        self.tokenizer = tokenizer
        config = model.config.get_text_config()
        self.context: int = getattr(config, "max_position_embeddings", tokenizer.model_max_length)
        self._end_tokens = _end_tokens(model, tokenizer)
        self._vocabulary = llguidance.hf.from_tokenizer(tokenizer, config.vocab_size, sorted(self._end_tokens))
        self._chat = Chat(tokenizer)
        self._cache: Any = None
        # The tokens whose keys and values are in the cache.
        self._cached: list[int] = []

    def encode(self, chat: list[dict[str, str]]) -> list[int]:
        quoted = [turn | {"content": self._chat.quote(turn["content"])} for turn in chat]
        text = self._chat.render(quoted)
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
        torch_seed = random.Random(f"{seed}/{prompt}").getrandbits(SEED_BITS)
        generator = torch.Generator().manual_seed(torch_seed)
        text = Lookup(prompt)
        longest = len(prompt) + limit
        complete = False
        with torch.inference_mode():
            # The text's last token is never cached: it goes through the model with the guess that follows it.
            self._read(prompt[:-1], stop)
            while not complete and len(text.tokens) < longest and not stop.is_set():
                room_for_guess = longest - len(text.tokens) - 1
                guess = _guess(text, grammar)[:room_for_guess]
                rows = self._forward([text.tokens[-1], *guess], keep=len(guess) + 1)
                # A row is valid only while all the guesses before it were right.
                for logits, guessed in zip(rows, [*guess, None], strict=True):
                    token = _sample(logits, temperature, grammar, generator)
                    text.append(token)
                    complete = self._ends_reply(token, grammar)
                    if complete or token != guessed:
                        break
                self._crop_cache(len(text.tokens) - 1)
        generated = text.tokens[len(prompt) :]
        visible = [token for token in generated if token not in self._end_tokens]
        reply = self.tokenizer.decode(visible, clean_up_tokenization_spaces=False)
        return Generation(reply, len(generated), complete)

    def _ends_reply(self, token: int, grammar: Any) -> bool:
        if token in self._end_tokens:
            return True
        return grammar is not None and bool(grammar.is_stopped())

    def _grammar(self, schema: dict[str, Any]) -> Any:
        rules = llguidance.LLMatcher.grammar_from_json_schema(schema, defaults=JSON_STYLE)
        grammar = llguidance.LLMatcher(self._vocabulary, rules, log_level=0)
        if grammar.is_error():
            raise ValueError(f"This JSON schema cannot be enforced: {grammar.get_error()}")
        return grammar

    def _read(self, tokens: list[int], stop: threading.Event) -> None:
        """Make the cache hold exactly these tokens, keeping the prefix that it already has."""
        shared = 0
        for wanted, cached in zip(tokens, self._cached, strict=False):
            if wanted != cached:
                break
            shared += 1
        self._crop_cache(shared)
        for start in range(shared, len(tokens), PIECE_TOKENS):
            if not stop.is_set():
                self._forward(tokens[start : start + PIECE_TOKENS], keep=1)

    def _crop_cache(self, count: int) -> None:
        """Keep only the first `count` tokens."""
        if count:
            self._cache.crop(count - len(self._cached))
        else:
            self._cache = transformers.Cache(layer_class_to_replicate=_InPlaceLayer)
        del self._cached[count:]

    def _forward(self, tokens: list[int], keep: int) -> Any:
        """Add tokens to the cache, and return the logits that follow the last `keep` of them."""
        cached = self._cached
        # If this fails half-way, the cache is of no use to the next request.
        self._cached = []
        inputs = torch.tensor([tokens], device=self.model.device)
        logits = self.model(inputs, cache=self._cache, use_cache=True, logits_to_keep=keep).logits
        self._cached = cached + tokens
        return logits[0, -keep:].float().cpu()


def _end_tokens(model: Any, tokenizer: Any) -> set[int]:
    """A model's configuration names one such token, several or none."""
    configured = model.generation_config.eos_token_id
    if not isinstance(configured, list):
        configured = [configured]
    return {token for token in [tokenizer.eos_token_id, *configured] if token is not None}


def _guess(text: Lookup, grammar: Any) -> list[int]:
    """The tokens that the schema forces next, or else those that followed the same text before."""
    if grammar is not None:
        forced: list[int] = grammar.compute_ff_tokens()
        if forced:
            return forced
    return text.guess()


def _sample(logits: Any, temperature: float, grammar: Any, generator: Any) -> int:
    """Draw a token that the grammar allows, and advance the grammar by it.

    A token's weight is exp((logit - highest logit) / temperature), which is its probability as a share of the
    likeliest token's. Weights below MIN_P are dropped. At temperature 0, the likeliest token is taken.
    """
    if grammar is not None:
        allowed = torch.frombuffer(bytearray(grammar.compute_logit_bias()), dtype=torch.uint8)
        logits = logits.masked_fill(allowed[: len(logits)] == 0, -torch.inf)
    if temperature > 0:
        weights = torch.exp((logits - logits.max()) / temperature)
        weights = weights.masked_fill(weights < MIN_P, 0)
        token = int(torch.multinomial(weights, 1, generator=generator))
    else:
        token = int(logits.argmax())
    if grammar is not None and not grammar.consume_token(token):
        raise ValueError(f"This JSON schema cannot be enforced: {grammar.get_error()}")
    return token


@functools.cache
def load(name: str) -> Runtime:
    model, tokenizer = load_weights(name)
    return Runtime(model, tokenizer)
