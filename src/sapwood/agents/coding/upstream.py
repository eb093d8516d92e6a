"""A program's requests to its provider: given the real credential, charged, retried and recorded."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable

from sapwood.agents.coding.programs import Program
from sapwood.agents.coding.recorder import Recorder
from sapwood.errors import OutageError, UsageError
from sapwood.models.prices import Prices
from sapwood.models.relay.forwarding import new_client, post
from sapwood.models.relay.hosted_tools import refuse_hosted_tools
from sapwood.models.relay.messages import (
    UNANSWERED,
    HttpReply,
    HttpRequest,
)
from sapwood.models.usage import Account, UsageLog
from sapwood.search.budget import Spend
from sapwood.task.secrets import Secrets
from sapwood.text import one_line


class AllowanceSpentError(Exception):
    pass


class Upstream:
    """`allowance` gives the current round, and the requests that it may take."""

    def __init__(
        self,
        program: Program,
        account: Account,
        usage_log: UsageLog,
        secrets: Secrets,
        allowance: Callable[[], tuple[int, int]],
        *,
        needs_price: bool,
    ) -> None:
        self._program, self._account, self._usage_log, self._secrets = program, account, usage_log, secrets
        self._allowance, self._needs_price = allowance, needs_price
        self._requests: Counter[int] = Counter()
        self._recorder = Recorder(account, secrets, allowance()[0])
        self._last: tuple[bytes, HttpReply] | None = None
        self.client = new_client()
        # Why the provider has not answered the latest request.
        self.trouble: str | None = "it made no request"

    async def ask(self, request: HttpRequest) -> HttpReply:
        rounds, limit = self._allowance()
        self._requests[rounds] += 1
        if self._requests[rounds] > limit:
            raise AllowanceSpentError(f"was stopped at its allowance of {limit} requests")
        # A program that tired of waiting asks again, and must not pay twice.
        if self._last and self._last[0] == request.body:
            return self._last[1]
        try:
            asked = json.loads(request.body)
            refuse_hosted_tools(asked)
            prices = Prices(self._program.role.price, self._program.provider, str(asked["model"]))
            self._recorder.told(list(self._program.protocol.told(asked)), asked.get("tools") or [], rounds)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            self.trouble = f"Sapwood refused its request: {error}"
            return HttpReply.refusal(400, self.trouble)
        if self._needs_price and prices.dollars(1, 1) is None:
            raise self._outage(
                f"the budget is in dollars, but no price is known for {prices.model}. Give its role "
                "price = {input = 3, output = 15} in dollars per million tokens, or set a budget in tokens."
            )
        protocol = self._program.protocol
        quote = prices.quote(len(request.body), protocol.reply_limit(asked))
        failures = 0
        while True:
            async with self._account.admit(quote) as affordable:
                body = json.dumps(protocol.limited(asked, affordable)).encode() if affordable else request.body
                reply = await self._send(request, body, prices)
            # The program mends some rejections itself, as by dropping a feature or compacting.
            if not self.trouble or reply.status in (400, 404, 413, 422) or b"context_length_exceeded" in reply.body:
                return reply
            if (pause := reply.pause(failures)) is None:
                raise self._outage(self.trouble)
            self._usage_log.note(f"{self._program.name}: {one_line(self.trouble, 120)}; trying again in {pause} s")
            await asyncio.sleep(pause)
            failures += 1

    async def _send(self, request: HttpRequest, body: bytes, prices: Prices) -> HttpReply:
        try:
            login = self._program.login()
        except UsageError as error:
            raise self._outage(str(error)) from None
        reservation = self._account.reserve(prices.estimate(len(request.body)))
        reply = await post(self.client, login.url + request.target, request.headers | login.headers, body)
        answer = self._program.protocol.answer(reply.events())
        # A reply that broke off may be billed, so its estimate stands.
        if answer.usage or reply.status not in (200, UNANSWERED):
            self._account.settle(reservation, prices.spend(answer.usage) if answer.usage else Spend(requests=1))
        if answer.whole:
            self.trouble, self._last = None, (request.body, reply)
            self._recorder.answered(answer)
            return reply
        reply = reply.without(login.secret)
        self.trouble = self._secrets.redact(str(reply))
        if reply.status in (401, 403):
            self.trouble = f"Check {login.source}, which was refused. {self.trouble}"
        return reply

    def _outage(self, what: str) -> OutageError:
        return OutageError(f"{self._program.name} can't use its provider: {what}")
