.PHONY: bench

# ARGS names the suites to run; `make bench ARGS=--help` lists them.
bench: $(DEV) $(MINISTACK)
	$(BIN)/python -m benchmarks $(ARGS)
