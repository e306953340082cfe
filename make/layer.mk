export LAYER_PYTHON LAYER_ARCH LAYER_EXTRAS UV

.PHONY: layer

layer: $(UV)
	$(MAKE) --no-print-directory -C layer build-Layer ARTIFACTS_DIR="$(CURDIR)/build/layer"
