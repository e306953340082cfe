"""Messages as a conversation that a person can read."""

from typing import Any

from .output import Output, as_text, safe

_STYLES = {"human": "bold cyan", "ai": "bold green", "tool": "bold yellow"}


def is_conversation(value: Any) -> bool:
    from langchain_core.messages import BaseMessage

    return isinstance(value, list) and bool(value) and all(isinstance(m, BaseMessage) for m in value)


def show_message(output: Output, message: Any, when: object = None) -> None:
    role = getattr(message, "role", message.type)
    heading = safe(f"{role} {message.name}" if message.name else role, _STYLES.get(role, "bold"))
    output.say(heading, "  " if when else "", safe(when, "dim"))
    calls = getattr(message, "tool_calls", None) or []
    for given in [message.content] if isinstance(message.content, str) else message.content:
        part = given if isinstance(given, dict) else {"text": given}
        if isinstance(text := part.get("text"), str):
            if text:
                output.block(text)
        elif not (calls and part.get("type") in ("tool_use", "tool_call")):
            output.block(f"({part.get('type', 'content')})", "dim")
    for call in calls:
        output.block(f"-> {call['name']} {as_text(call['args'])}", "magenta")
    output.say()
