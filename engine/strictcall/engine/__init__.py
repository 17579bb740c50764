"""From a conversation to its reply's events. `engine` is the entry, and `generation` the loop."""
