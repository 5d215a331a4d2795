.PHONY: bench-gpu evaluate-gpu

bench: bench-gpu

bench-gpu: install
	$(BIN)/python -m benchmarks.gpu_cost

evaluate-gpu: install
	@$(BIN)/python -m benchmarks.gpu_training "$(LASTLAP_DATA)/runs/gpu-training"
