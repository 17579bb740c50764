"""The emulated GPU: a null CUDA driver, and a puppet that stands in for the model's kernels."""
