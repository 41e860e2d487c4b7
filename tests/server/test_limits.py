"""Input far past each limit, sent to a real server whose memory is capped."""

import sys

import pytest
from websockets.exceptions import ConnectionClosed

from tests.server.excess import REFUSED, capped_server
from tests.server.serving import calling

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap is set with prlimit")


@pytest.fixture(scope="module")
def address():
    with capped_server() as (_, address), calling(address) as bystander:
        yield address
        bystander.send("response.create", response={"output_modalities": ["text"]})
        assert bystander.until("response.done")["response"]["status"] == "completed"


@pytest.mark.parametrize("name", REFUSED)
def test_an_excess_is_refused_and_the_call_goes_on(address, name):
    code, messages = REFUSED[name]
    with calling(address) as caller:
        for message in messages():
            caller.socket.send(message)
        assert caller.until("error")["error"]["code"] == code
        caller.send("response.cancel")
        assert caller.until("error")["error"]["code"] == "response_cancel_not_active"


def test_a_message_that_is_too_large_to_read_closes_its_socket(address):
    with calling(address) as caller:
        caller.until("session.created")
        caller.socket.socket.sendall(b"\x81\xff" + (2**40).to_bytes(8) + bytes(4))  # only its header
        with pytest.raises(ConnectionClosed, match="1009"):
            caller.until("error")
