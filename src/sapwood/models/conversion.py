"""Between the messages that Sapwood stores, in OpenAI chat form, and pydantic-ai's ("native") messages."""

from pydantic_ai import messages as native

from sapwood.models.conversation import Message, tool_call
from sapwood.task.secrets import Secrets

CUT_OFF_REASONS = ("length", "content_filter", "error")


def to_native(context: list[Message]) -> list[native.ModelMessage]:
    messages: list[native.ModelMessage] = []
    # A tool's result names only the id of its call, and pydantic-ai wants the tool's name too.
    tool_names: dict[str, str] = {}
    for message in context:
        if message["role"] == "assistant":
            for call in message.get("tool_calls", ()):
                tool_names[call["id"]] = call["function"]["name"]
            messages.extend(_responses(message))
            continue
        part = _request_part(message, tool_names)
        previous = messages[-1] if messages else None
        if isinstance(previous, native.ModelRequest):
            previous.parts = [*previous.parts, part]
        else:
            messages.append(native.ModelRequest([part]))
    return messages


def reply_fields(response: native.ModelResponse, secrets: Secrets) -> Message:
    """What is stored of a reply beside its text."""
    fields: Message = {}
    if response.finish_reason in CUT_OFF_REASONS:
        fields["cut_off"] = True
    if response.tool_calls:
        fields["tool_calls"] = [_stored_call(call, secrets) for call in response.tool_calls]
    if any(_must_go_back_unchanged(part) for part in response.parts):
        whole = native.ModelMessagesTypeAdapter.dump_json([response]).decode()
        fields["native"] = secrets.redact(whole)
    return fields


def generated_text(response: native.ModelResponse) -> str:
    """A reply's text and the arguments of its calls."""
    arguments = "".join(call.args_as_json_str() for call in response.tool_calls)
    return (response.text or "") + arguments


def _responses(message: Message) -> list[native.ModelMessage]:
    if stored := message.get("native"):
        return native.ModelMessagesTypeAdapter.validate_json(stored)
    calls = message.get("tool_calls", ())
    parts: list[native.ModelResponsePart] = []
    if message["content"]:
        parts.append(native.TextPart(message["content"]))
    elif not calls:
        parts.append(native.TextPart("(empty)"))
    for call in calls:
        function = call["function"]
        parts.append(native.ToolCallPart(function["name"], function["arguments"], call["id"]))
    return [native.ModelResponse(parts)]


def _request_part(message: Message, tool_names: dict[str, str]) -> native.ModelRequestPart:
    content = message["content"]
    if message["role"] == "tool":
        call_id = message["tool_call_id"]
        return native.ToolReturnPart(tool_names[call_id], content, call_id)
    if message["role"] == "system":
        return native.SystemPromptPart(content)
    return native.UserPromptPart(content)


def _stored_call(call: native.ToolCallPart, secrets: Secrets) -> Message:
    return tool_call(call.tool_call_id, call.tool_name, secrets.redact(call.args_as_json_str()))


def _must_go_back_unchanged(part: native.ModelResponsePart) -> bool:
    """Signed reasoning must go back to its provider exactly as it came."""
    return isinstance(part, native.ThinkingPart) or bool(getattr(part, "provider_details", None))
