"""Sets of strings, from patterns, formats and lengths, as automata over code points."""
