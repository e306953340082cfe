from langgraph_dynamodb import fast_init

with fast_init():
    from bedrock_agent import handler_on

    from langgraph_dynamodb import DynamoDBSaver

    handler = handler_on(DynamoDBSaver())
