# all-MiniLM-L6-v2 in ONNX, for the test with a real model. The tests themselves never reach the network.
MINILM := .tools/minilm/onnx/model.onnx

.PHONY: embedding-model
embedding-model: $(MINILM)

$(MINILM): | $(DEV)
	$(BIN)/python -c 'from huggingface_hub import hf_hub_download as download; \
	[download("Xenova/all-MiniLM-L6-v2", name, local_dir=".tools/minilm") for name in ("tokenizer.json", "onnx/model.onnx")]'
