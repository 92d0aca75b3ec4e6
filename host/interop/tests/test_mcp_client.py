"""The official Python MCP client and examples/todo."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client

from harness.server import PATIENCE_SECONDS, write_app

CURRENT, PREVIOUS = "2026-07-28", "2025-11-25"
TOOLS = {"list_todos", "add_todo", "get_todo", "replace_todo", "delete_todo"}
OPEN = "todo://open"

pytestmark = [pytest.mark.usefixtures("no_proxy"), pytest.mark.parametrize("revision", [CURRENT, PREVIOUS])]


def converse(server, revision, script, **options):
    async def connected():
        mode = "auto" if revision == CURRENT else "legacy"
        with anyio.fail_after(PATIENCE_SECONDS):
            async with Client(server.url("/mcp"), mode=mode, **options) as client:
                # `auto` falls back without a word.
                assert client.protocol_version == revision
                await script(client)

    # Once Playwright has started, it holds this thread's event loop.
    with start_blocking_portal() as portal:
        portal.call(connected)


async def names(client):
    return {tool.name for tool in (await client.list_tools()).tools}


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return json.loads(result.content[0].text)


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result
    return result.content[0].text


def test_it_calls_every_tool_and_reads_the_resource(todo, revision):
    async def script(client):
        assert await names(client) == TOOLS
        added = await call(client, "add_todo", title="Feed Épona")
        key = added["id"]
        assert await call(client, "get_todo", id=key) == {"id": key, "title": "Feed Épona", "done": False}
        assert "- Feed Épona\n" in (await client.read_resource(OPEN)).contents[0].text
        assert "#/title" in await refusal(client, "add_todo", title="")

        done = await call(client, "replace_todo", id=key, title="Fed", done=True)
        assert await call(client, "list_todos", done=True, after=key - 1) == [done]
        assert not (await client.call_tool("delete_todo", {"id": key})).is_error
        assert "404" in await refusal(client, "get_todo", id=key)

    converse(todo, revision, script)


def test_it_hears_of_each_deploy_and_goes_on(todo, todo_app, tmp_path, revision):
    manifest = (todo_app / "hostler.toml").read_text().replace("build = ", "# ")
    fewer = manifest.replace("mcp = true", 'mcp = ["get_todo"]')
    send, heard = anyio.create_memory_object_stream(100)

    async def on_message(message):
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            send.send_nowait(message)

    @asynccontextmanager
    async def changes(client):
        if revision == PREVIOUS:
            yield heard
        else:
            async with client.listen(tools_list_changed=True) as subscription:
                yield subscription

    async def script(client):
        async with changes(client) as change:
            added = await call(client, "add_todo", title="Outlast a deploy")
            for text, tools in [(fewer, {"get_todo"}), (manifest, TOOLS)]:
                app = write_app(tmp_path / "app", text, todo_app / "todo.wasm")
                await anyio.to_thread.run_sync(todo.command, "deploy", app)
                await anext(change)
                assert await names(client) == tools
                assert await call(client, "get_todo", id=added["id"]) == added

    with send, heard:
        converse(todo, revision, script, message_handler=on_message)
