"""`create_agent` with Bedrock's real client, for either saver."""

from langchain.agents import create_agent
from langchain_aws import ChatBedrockConverse


def look_up_order(order_id: str) -> str:
    """Describe an order."""
    return f"Order {order_id} is on its way."


def handler_on(saver):
    agent = create_agent(
        ChatBedrockConverse(model="amazon.nova-lite-v1:0"), [look_up_order], checkpointer=saver
    )

    def handler(event, context):
        config = {"configurable": {"thread_id": event["thread_id"]}}
        return agent.invoke({"messages": [("user", event["message"])]}, config)["messages"][-1].text

    return handler
