"""A program's requests to its provider: counted, charged, retried and recorded."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from sapwood.agents.coding.programs import Program
from sapwood.agents.coding.recorder import Recorder
from sapwood.errors import OutageError, UsageError
from sapwood.models.prices import Prices
from sapwood.models.relay.forwarding import FailedReplyError, Forwarder, read_request
from sapwood.models.relay.messages import UNANSWERED, HttpReply, HttpRequest, Json
from sapwood.models.retry import CODING_AGENT_RETRIES, RequestFailedError, retry_notice
from sapwood.models.usage import Account, Quote, UsageLog
from sapwood.search.budget import Spend
from sapwood.task.secrets import Secrets

# What reading a request of the wrong shape may raise.
MALFORMED_REQUEST_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
MENDABLE_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.NOT_FOUND,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)


class RequestLimitError(Exception):
    """The program has made all the requests that one round may take."""


@dataclass(frozen=True)
class _Answered:
    request_body: bytes
    reply: HttpReply


class Upstream:
    """Serves one run of a program. `allowance` gives the current round, and the requests that it may take."""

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
        self._program = program
        self._account = account
        self._usage_log = usage_log
        self._secrets = secrets
        self._allowance = allowance
        self._needs_price = needs_price
        self._requests_by_round: Counter[int] = Counter()
        current_round, _ = allowance()
        self._recorder = Recorder(account, secrets, current_round)
        self._last_answered: _Answered | None = None
        self.forwarder = Forwarder(program.api.answer)
        # Why the provider has not answered the latest request.
        self.trouble: str | None = "it made no request"

    async def ask(self, request: HttpRequest) -> HttpReply:
        current_round, limit = self._allowance()
        self._requests_by_round[current_round] += 1
        if self._requests_by_round[current_round] > limit:
            raise RequestLimitError(f"was stopped at its allowance of {limit} requests")
        # A program that tired of waiting asks again, and must not pay twice.
        if self._last_answered and self._last_answered.request_body == request.body:
            return self._last_answered.reply

        api = self._program.api
        try:
            payload = read_request(request.body)
            prices = Prices(self._program.role.price, self._program.provider, str(payload["model"]))
            self._recorder.record_request(api.inputs(payload), payload.get("tools") or [], current_round)
        except MALFORMED_REQUEST_ERRORS as error:
            self.trouble = f"Sapwood refused its request: {error}"
            return HttpReply.refusal(HTTPStatus.BAD_REQUEST, self.trouble)
        if self._needs_price and prices.dollars(1, 1) is None:
            raise self._outage(
                f"the budget is in dollars, but no price is known for {prices.model}. Give its role "
                "price = {input = 3, output = 15} in dollars per million tokens, or set a budget in tokens."
            )

        quote = prices.quote(len(request.body), api.reply_limit(payload))
        try_once = partial(self._try, request, payload, prices, quote)
        try:
            return await CODING_AGENT_RETRIES.run(self._program.name, try_once, self._announce_retry)
        except RequestFailedError as failure:
            raise self._outage(str(failure)) from None

    async def _try(self, request: HttpRequest, payload: Json, prices: Prices, quote: Quote) -> HttpReply:
        """One try within the budget. Raises `FailedReplyError` if the reply is of no use to the program."""
        async with self._account.admit(quote) as reply_limit:
            body = request.body
            if reply_limit:
                body = json.dumps(self._program.api.with_reply_limit(payload, reply_limit)).encode()
            reply = await self._send(request, body, prices)
        if self.trouble and not _program_may_mend(reply):
            raise FailedReplyError(reply, self.trouble)
        return reply

    async def _send(self, request: HttpRequest, body: bytes, prices: Prices) -> HttpReply:
        """Charge an estimate, send `body`, correct the charge, and record the answer or the trouble."""
        try:
            login = self._program.login()
        except UsageError as error:
            raise self._outage(str(error)) from None
        reservation = self._account.reserve(prices.estimate(len(request.body)))
        reply, answer = await self.forwarder.send(
            login.provider, request.target, request.headers, body, model=prices.model
        )
        # A reply that broke off may be billed, so its estimate stands.
        may_be_billed = reply.status in (HTTPStatus.OK, UNANSWERED)
        if answer.usage:
            self._account.settle(reservation, prices.spend(answer.usage))
        elif not may_be_billed:
            self._account.settle(reservation, Spend(requests=1))

        if answer.whole:
            self.trouble = None
            self._last_answered = _Answered(request.body, reply)
            self._recorder.record_answer(answer)
            return reply
        self.trouble = self._secrets.redact(str(reply))
        if reply.refuses_key:
            self.trouble = f"Check {login.key_variable}, which was refused. {self.trouble}"
        return reply

    def _announce_retry(self, failure: RequestFailedError, pause: float) -> None:
        self._usage_log.note(retry_notice(self._program.name, failure, pause))

    def _outage(self, why: str) -> OutageError:
        return OutageError(f"{self._program.name} can't use its provider: {why}")


def _program_may_mend(reply: HttpReply) -> bool:
    """The program mends some rejections itself, as by dropping a feature or compacting."""
    return reply.status in MENDABLE_STATUSES or b"context_length_exceeded" in reply.body
