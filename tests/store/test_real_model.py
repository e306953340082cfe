from langgraph.store.base import PutOp

from tests.support.emulator import ROOT
from tests.support.postgres import require_installed

MODEL = ROOT / ".tools/minilm"
MEMORIES = {
    "What should the restaurant avoid serving me?": "I am severely allergic to peanuts.",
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

    return lambda texts: np.array([embed_one(text) for text in texts])


def test_a_real_model_finds_the_right_memory(make):
    store = make(index={"dims": 384, "embed": minilm(), "fields": ["text"]})
    store.batch([PutOp(("me",), str(n), {"text": text}) for n, text in enumerate(MEMORIES.values())])
    found = {
        question: store.search(("me",), query=question, limit=1)[0].value["text"] for question in MEMORIES
    }
    assert found == MEMORIES
