"""Chat history. Only `messages`, `chat`, `session` and `batches` import LangChain."""
