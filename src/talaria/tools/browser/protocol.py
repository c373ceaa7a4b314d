"""The messages between Talaria and the browser worker process."""

from msgspec import Struct

RECORD_BYTES = 512  # size of the record sent with each forwarded connection: "host port", padded with spaces
SOCKS_CONNECTED = bytes([5, 0, 0, 1, 0, 0, 0, 0, 0, 0])  # SOCKS5 reply: succeeded
SOCKS_REFUSED = bytes([5, 2, 0, 1, 0, 0, 0, 0, 0, 0])  # SOCKS5 reply: not allowed by ruleset


class BrowserRequest(Struct):
    action: str
    target: str = ""  # a URL, an element reference, a key or a scroll direction
    text: str = ""
    flag: bool = False  # the action's boolean argument: `full`, `confirm` or `submit`
    origin: str = ""  # for "type": the page's origin when the call was approved


class BrowserResponse(Struct):
    url: str = ""
    text: str = ""
    error: str = ""
    screenshot: bytes = b""
