"""Times strictcall and stock vLLM at an emulated GPU's pace."""
