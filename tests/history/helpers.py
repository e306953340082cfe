import os
from contextlib import contextmanager

import pytest
from langchain_core.messages import HumanMessage

from langgraph_dynamodb import DynamoDBLangGraphError, PayloadOptions

OFFLOAD_ALL = PayloadOptions(offload_threshold=1)


def said(*texts):
    return [HumanMessage(text) for text in texts]


def texts(history, session_id="s", **options):
    return [message.content for message in history.get_messages(session_id, **options)]


def noise(size):
    """Text that compresses to about `size` bytes."""
    return os.urandom(size).hex()


def batch_rows(world):
    return [row for row in world.rows() if row["SK"].startswith("MSG#")]


@contextmanager
def failing(code, match=None):
    with pytest.raises(DynamoDBLangGraphError, match=match) as caught:
        yield caught
    assert caught.value.code is code


def once(world, operation, action):
    """Hand the next request of this kind to `action(request, deliver)`, and leave all others alone."""

    def interfere(request, deliver):
        if request.operation != operation:
            return deliver()
        world.interfere = None
        return action(request, deliver)

    world.interfere = interfere


def just_before(world, operation, happening):
    once(world, operation, lambda _, deliver: (happening(), deliver())[1])
