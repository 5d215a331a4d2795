.PHONY: models evaluate-lastphase bench-inference

# Retrains the shipped bundle.
models: install
	$(BIN)/lastlap train training/corpus/profiles -o onnx_models

evaluate-lastphase: install
	for group in run input app; do \
	    $(BIN)/lastlap evaluate lastphase training/corpus/profiles --hold-out $$group || exit; \
	done

bench: bench-inference
bench-inference: install
	$(BIN)/python -m benchmarks.inference
