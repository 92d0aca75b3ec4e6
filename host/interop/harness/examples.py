"""Where the examples answer, and sizes for the requests sent to them."""

HELLO = "hello.localhost"
CHAT = "chat.localhost"
LIVE = "live.localhost"
SITE = "site.localhost"
TODO = "todo.localhost"
BENCH = "bench.localhost"

KIB = 1 << 10
MIB = 1 << 20
