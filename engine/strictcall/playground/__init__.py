"""The playground: its page, and the answers that only it needs. `server/` has its routes."""

PAGE_PATH = "/playground"
