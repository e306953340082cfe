"""The least that any function which calls AWS does."""

import botocore.session

client = botocore.session.get_session().create_client("dynamodb")


def handler(event, context):
    return client.meta.region_name
