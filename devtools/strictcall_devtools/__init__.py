"""The developers' measurements and tools, which the Makefile runs. They are not in the wheel."""
