"""The server's own tool loop, for a response on a WebSocket."""

from tests.support.sockets import open_socket

GUARDED = [{"type": "mcp", "server_label": "guarded", "require_approval": "never"}]


def test_an_approval_runs_its_call_once_and_a_warm_up_runs_none(site):
    site.server.wants(("guarded__wipe", {}), "Finished.")
    with open_socket(site.server) as socket:

        def respond(previous, **fields):
            socket.send(tools=GUARDED, previous_response_id=previous, **fields)
            return socket.events()[-1]["response"]

        asked = respond(None)
        request_id = asked["output"][-1]["id"]
        yes = {"type": "mcp_approval_response", "approval_request_id": request_id, "approve": True}
        warm = respond(asked["id"], input=[yes], generate=False)
        assert not site.ran()
        done = respond(warm["id"], input=[])
        assert (done["output"][-1]["content"][0]["text"], site.ran()) == ("Finished.", ["wipe"])
        respond(done["id"], input="Thanks.")
        assert site.ran() == ["wipe"]
