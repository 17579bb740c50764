"""The official vLLM wheel on the emulated GPU. `make test-cuda` runs these on each release."""
