import pytest
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore

from tests.support.emulator import ROOT
from tests.support.postgres import require_installed

MODEL = ROOT / ".tools/minilm"
MEMORIES = {
    "Which food makes me ill?": "I am severely allergic to peanuts.",
    "Do I have any pets?": "Our golden retriever is called Biscuit.",
    "What is my job?": "I work as a nurse on night shifts.",
    "Which city is home?": "We moved to Lisbon last spring.",
    "Am I musical?": "I have played the cello since school.",
}


def minilm():
    require_installed(MODEL / "onnx/model.onnx", "embedding-model")
    import numpy as np
    import onnxruntime
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(MODEL / "tokenizer.json")).compile()
    session = onnxruntime.InferenceSession(MODEL / "onnx/model.onnx", providers=["CPUExecutionProvider"])

    def embed_one(text):
        encoded = tokenizer.encode(text)
        ids = np.array([encoded.ids], np.int64)[:, : sum(encoded.attention_mask)]
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return session.run(None, inputs)[0][0].mean(axis=0)

    return lambda texts: [embed_one(text) for text in texts]


def test_a_real_model_finds_the_right_memory_and_float16_keeps_its_scores(make):
    index = {"dims": 384, "embed": minilm(), "fields": ["text"]}
    store, exact = make(index=index), InMemoryStore(index=index)
    for each in (store, exact):
        each.batch([PutOp(("me",), text, {"text": text}) for text in MEMORIES.values()])
    for question, memory in MEMORIES.items():
        found, expected = (each.search(("me",), query=question) for each in (store, exact))
        assert found[0].key == memory
        assert [item.score for item in found] == pytest.approx([item.score for item in expected], abs=1e-3)
