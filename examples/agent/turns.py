"""One request of the agent's API, and its answer."""

import re
from dataclasses import dataclass

from graph import Customer
from langgraph.types import Command

LONGEST_MESSAGE = 4000


@dataclass(frozen=True)
class Turn:
    """A `message`, or the answer to a pending approval. Take `user_id` from your authorizer."""

    user_id: str = ""
    thread_id: str = ""
    message: str | None = None
    approve: bool | None = None

    def __post_init__(self):
        for name in ("user_id", "thread_id"):
            value = getattr(self, name)
            if not (isinstance(value, str) and re.fullmatch(r"[\w-]{1,128}", value)):
                raise ValueError(f"{name} must be 1 to 128 letters, digits, hyphens or underscores")
        if (type(self.message), type(self.approve)) not in ((str, type(None)), (type(None), bool)):
            raise ValueError("send either message, a string, or approve, true or false")
        if self.message is not None and not 0 < len(self.message) <= LONGEST_MESSAGE:
            raise ValueError(f"message must be 1 to {LONGEST_MESSAGE} characters")

    @property
    def thread(self):
        """Starts with the user, so that nobody can name another's thread."""
        return f"{self.user_id}/{self.thread_id}"


def take_turn(graph, turn):
    config = {"configurable": {"thread_id": turn.thread, "user_id": turn.user_id}}

    def run(request):
        return graph.invoke(request, config, context=Customer(turn.user_id))

    state = graph.get_state(config)
    if state.next and not state.interrupts:
        # An earlier invocation died mid-turn. A model refuses a tool call without its result, so finish it.
        run(None)
        state = graph.get_state(config)
    if turn.message is None:
        if not state.interrupts:
            raise ValueError("nothing in this thread awaits approval")
        result = run(Command(resume={pause.id: turn.approve for pause in state.interrupts}))
    elif state.interrupts:
        raise ValueError("this thread awaits approval; send approve first")
    else:
        result = run({"messages": [("user", turn.message)]})
    if pauses := result.get("__interrupt__"):
        return {"approval_needed": [pause.value for pause in pauses]}
    return {"reply": result["messages"][-1].text}
