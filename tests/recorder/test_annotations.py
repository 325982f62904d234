import sys
from typing import get_type_hints

import pytest

from turnlog.recorder import Recorder

SOURCE_CODE = """
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from shop import Context, Order, Receipt

@recorder.guarded
def refund(context: Context, order: Order) -> Receipt:
    return {"refunded": order}
"""


@pytest.mark.parametrize("header", ["from __future__ import annotations", ""])
def test_guarded_accepts_type_checking_imports(server, header):
    if not header and sys.version_info < (3, 14):
        pytest.skip("Deferred annotations require Python 3.14.")
    with Recorder("support", url=server.url, key=server.create_client("agent").key) as recorder:
        namespace = {"recorder": recorder}
        exec(header + SOURCE_CODE, namespace)
        with recorder.turn("conv", "Refund A-1"):
            assert namespace["refund"]("client secret", "A-1") == {"refunded": "A-1"}
    [call] = server.owner.get_turn(server.owner.get_rows()[0]["id"])["tool_calls"]
    assert (call["input"], call["guarded"]) == ({"order": "A-1"}, True)
    namespace |= {"Context": object, "Order": str, "Receipt": dict}
    assert get_type_hints(namespace["refund"]) == {"context": object, "order": str, "return": dict}
