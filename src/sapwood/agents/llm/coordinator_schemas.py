"""What a coordinator is asked to reply. These types only describe it: agents/replies.py reads it, more leniently."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, Field, create_model

from sapwood.agents.interfaces import CoordinatorRequest
from sapwood.models.reply_schema import Schema, terse_schema

Prior = Annotated[float, Field(description="chance of a real gain, 0 to 1")]
ShortInsight = Annotated[str, Field(description="what was learned", max_length=160)]


class Insight(BaseModel):
    node: str
    insight: str = Field(description="two sentences at most")


class Pruning(BaseModel):
    node: str
    reason: str


class Hypothesis(BaseModel):
    hypothesis: str = Field(description="one refutable claim")
    question: str = Field(default="", description="what it would tell us")
    implementation: str = Field(description="what to change, and where")
    data_strategy: str = ""
    pitfalls: str = ""
    refuted_if: str
    rationale: str = Field(description="how it departs from its parent, and why")
    prior: Prior


class FullReply(BaseModel):
    """From a model that calls tools, or a coding agent. It is the same for every request."""

    insights: list[Insight]
    prune: list[Pruning] = []
    hypotheses: list[Hypothesis]
    run_next: str = Field(default="", description="a node id, if asked")


class ShortHypothesis(BaseModel):
    """It has no plan. Asked how, a small model writes half a program, and the executor then copies its bugs."""

    hypothesis: str = Field(description="one change to the code", max_length=200)
    rationale: str = Field(description="why", max_length=160)
    prior: Prior


FULL_SCHEMA = terse_schema(FullReply)


def small_schema(request: CoordinatorRequest, to_revise: Sequence[str]) -> Schema:
    """For a small model: only the fields that this request needs, each of them bounded."""
    fields: dict[str, Any] = {}
    if request.reflect_on:
        insight_by_node: dict[str, Any] = dict.fromkeys(to_revise, ShortInsight)
        fields["insights"] = create_model("ShortInsights", **insight_by_node)
    if request.parent:
        fields["hypotheses"] = (list[ShortHypothesis], Field(min_length=1, max_length=request.count))
    if request.choices:
        fields["run_next"] = (str, Field(json_schema_extra={"enum": [node.id for node in request.choices]}))
    return terse_schema(create_model("ShortReply", **fields))
