"""Between our messages and pydantic-ai's."""

from pydantic_ai import messages as native

from sapwood.models.conversation import Message


def _said(response: native.ModelResponse) -> str:
    return (response.text or "") + "".join(call.args_as_json_str() for call in response.tool_calls)


def _to_native(context: list[Message]) -> list[native.ModelMessage]:
    messages: list[native.ModelMessage] = []
    names: dict[str, str] = {}
    for message in context:
        role, content = message["role"], message["content"]
        if role == "assistant":
            calls = [(call["id"], call["function"]) for call in message.get("tool_calls", ())]
            names |= {call_id: call["name"] for call_id, call in calls}
            parts: list[native.ModelResponsePart] = [native.TextPart(content or "(empty)")] * bool(content or not calls)
            parts += [native.ToolCallPart(call["name"], call["arguments"], call_id) for call_id, call in calls]
            kept = message.get("native")
            messages += native.ModelMessagesTypeAdapter.validate_json(kept) if kept else [native.ModelResponse(parts)]
            continue
        part: native.ModelRequestPart
        if role == "tool":
            part = native.ToolReturnPart(names[message["tool_call_id"]], content, message["tool_call_id"])
        else:
            part = native.SystemPromptPart(content) if role == "system" else native.UserPromptPart(content)
        if messages and isinstance(last := messages[-1], native.ModelRequest):
            last.parts = [*last.parts, part]
        else:
            messages.append(native.ModelRequest([part]))
    return messages
