"""What is read from a provider's reply: its price, and whether it was cut off."""

import pytest
from pydantic_ai.usage import RequestUsage

from sapwood.agents.coding.wire import Messages, Responses
from sapwood.models.prices import Prices

MILLION = 10**6


@pytest.mark.parametrize(("kept", "premium"), [("5m", 1.25), ("1h", 2)])
def test_a_cache_write_at_anthropic_costs_by_how_long_it_is_kept(kept, premium):
    usage = {"cache_creation_input_tokens": 1000, "cache_creation": {f"ephemeral_{kept}_input_tokens": 1000}}
    answer = Messages().answer([{"type": "message_start", "message": {"usage": usage}}])
    spend = Prices(None, "anthropic", "claude-sonnet-4-5").spend(answer.usage)
    assert (spend.tokens, spend.usd) == (1000, pytest.approx(1000 * 3 * premium / MILLION))


def test_a_cache_write_at_openai_costs_more_than_plain_input():
    usage = {"input_tokens": 1000, "output_tokens": 0, "input_tokens_details": {"cache_write_tokens": 1000}}
    answer = Responses().answer([{"type": "response.completed", "response": {"usage": usage}}])
    prices = Prices(None, "openai", "gpt-5.6")
    assert prices.spend(answer.usage).usd == pytest.approx(1.25 * prices.dollars(1000, 0))


def test_usage_that_does_not_add_up_is_still_priced():
    prices = Prices(None, "openai", "gpt-5")
    assert prices.spend(RequestUsage(input_tokens=10, cache_read_tokens=100)).usd == prices.dollars(10, 0) > 0


@pytest.mark.parametrize("cut_off", [False, True])
def test_a_reply_that_ran_out_of_tokens_is_marked(cut_off):
    ending = {"type": "message_delta", "delta": {"stop_reason": "max_tokens" if cut_off else "end_turn"}}
    assert Messages().answer([ending]).cut_off is cut_off
    ending = {"type": "response.incomplete" if cut_off else "response.completed", "response": {}}
    assert Responses().answer([ending]).cut_off is cut_off
