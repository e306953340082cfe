# The reliability suite with every fault, and with far more races and schedules than `make test` has time for.
.PHONY: soak
soak: $(DEV) $(MINISTACK)
	SOAK=1 $(BIN)/pytest -q -n auto -m "" --timeout 0 tests/reliability $(ARGS)
