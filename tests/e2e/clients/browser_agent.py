"""browser-use with its default settings for an agent. It runs in an environment of its own."""

import asyncio
import sys

from browser_use import Agent, Browser, ChatOpenAI

server, key, chromium, task = sys.argv[1:]
llm = ChatOpenAI(model="local", base_url=f"{server}/v1", api_key=key)
# Chromium's sandbox refuses to run as root, and no name resolves, so it reaches only this machine.
browser = Browser(
    executable_path=chromium,
    headless=True,
    chromium_sandbox=False,
    args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
)
history = asyncio.run(Agent(task, llm, browser=browser).run(max_steps=4))
print("errors:", list(filter(None, history.errors())))
print("answer:", history.final_result())
