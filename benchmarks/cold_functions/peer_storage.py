"""The peer's saver at its cheapest correct settings, and the one session that all its clients come from."""

import os

import boto3
from langgraph_checkpoint_aws import DynamoDBSaver

session = boto3.Session()
table = os.environ["LANGGRAPH_DYNAMODB_TABLE"]
saver = DynamoDBSaver(
    table,
    session=session,
    enable_checkpoint_compression=True,
    consistent_read=True,
    s3_offload_config={"bucket_name": os.environ["LANGGRAPH_DYNAMODB_BUCKET"]},
)
