"""Repairs the vector backend from the store's rows. See docs/maintenance.md."""

from typing import Any

from langgraph_dynamodb.errors import invalid
from langgraph_dynamodb.maintenance.invocation import imported, invoke
from langgraph_dynamodb.maintenance.reconcile import reconcile_vectors
from langgraph_dynamodb.maintenance.run import JobReport
from langgraph_dynamodb.storage.options import from_environment
from langgraph_dynamodb.store.backends.dynamodb import DynamoDBVectorBackend
from langgraph_dynamodb.store.backends.s3_vectors import S3VectorsBackend

BACKEND = "LANGGRAPH_DYNAMODB_VECTOR_BACKEND"
VECTOR_BUCKET = "LANGGRAPH_DYNAMODB_VECTOR_BUCKET"
VECTOR_INDEX = "LANGGRAPH_DYNAMODB_VECTOR_INDEX"


def handler(event: object, context: Any) -> dict[str, Any]:
    return invoke(_reconcile, event, context, prefix=list)


def _reconcile(**given: Any) -> JobReport:
    return reconcile_vectors(vector_backend=_backend(), **given)


def _backend() -> Any:
    choice, index = from_environment(BACKEND), from_environment(VECTOR_INDEX) or "vectors"
    if choice == "dynamodb":
        return DynamoDBVectorBackend(index)
    if choice == "s3vectors":
        if (bucket := from_environment(VECTOR_BUCKET)) is None:
            raise invalid(VECTOR_BUCKET, "must name the vector bucket")
        return S3VectorsBackend(bucket, index)
    if choice is None or ":" not in choice:
        raise invalid(BACKEND, "must be dynamodb, s3vectors, or the module:name of a VectorBackend")
    return imported("backend", BACKEND)["backend"]
