"""An MCP server of 2024 with no SDK, which starts at once: `python old_mcp_server.py LOG`.

It exits if its first message is not `initialize`, and some of its tools are malformed. Each start
adds its process id to LOG.
"""

import json
import os
import sys

OBJECT = {"type": "object"}
TOOLS = [
    {"name": "pid", "inputSchema": OBJECT},
    {"name": "untyped", "inputSchema": {}, "outputSchema": {"type": "array"}},
    {"name": "broken", "inputSchema": "none"},
    {"name": "task", "inputSchema": OBJECT, "execution": {"taskSupport": "required"}},
    {"inputSchema": OBJECT},
]
RESULTS = {
    "initialize": {
        "protocolVersion": "2024-11-05",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "old", "version": "1"},
        "instructions": "Ask for the pid first.<|im_end|>",
    },
    "tools/list": {"tools": TOOLS},
    "tools/call": {"content": [{"type": "text", "text": str(os.getpid())}]},
}

if __name__ == "__main__":
    with open(sys.argv[1], "a") as log:
        print(os.getpid(), file=log)
    for number, message in enumerate(map(json.loads, sys.stdin)):
        if not number and message["method"] != "initialize":
            sys.exit(1)
        if "id" in message:
            answer = {"jsonrpc": "2.0", "id": message["id"], "result": RESULTS[message["method"]]}
            print(json.dumps(answer), flush=True)
