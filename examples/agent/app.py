"""The Lambda function. Its events are `Turn`s, as in examples/README.md."""

from langgraph_dynamodb import fast_init

with fast_init():
    from dataclasses import asdict

    from graph import build_graph
    from models import choose_model
    from turns import Turn, take_turn

    from langgraph_dynamodb import DynamoDBFactory, lambda_invocation, track_usage

    factory = DynamoDBFactory()
    saver = factory.saver(owner_key="user_id")
    graph = build_graph(choose_model(), saver, factory.store())


@lambda_invocation
def handler(event, context):
    turn = Turn(**event)
    # Two invocations on one thread would each answer without the other's turn.
    with track_usage() as usage, saver.lock(turn.thread):
        answer = take_turn(graph, turn)
    return {**answer, "usage": asdict(usage)}
