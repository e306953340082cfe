"""The peer's saver at its cheapest correct settings."""

import os

from langgraph_checkpoint_aws import DynamoDBSaver

table = os.environ["LANGGRAPH_DYNAMODB_TABLE"]
saver = DynamoDBSaver(
    table,
    enable_checkpoint_compression=True,
    consistent_read=True,
    s3_offload_config={"bucket_name": os.environ["LANGGRAPH_DYNAMODB_BUCKET"]},
)
