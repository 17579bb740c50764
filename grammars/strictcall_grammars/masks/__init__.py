"""Which tokens may come next. `constraint` is the entry."""
