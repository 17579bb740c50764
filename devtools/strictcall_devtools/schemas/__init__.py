"""`make bench-schemas`: coverage, soundness and costs, beside xgrammar and llguidance."""
