import asyncio
import subprocess
import sys
from contextlib import suppress

from support import messengers
from support.polling import wait_until
from support.tenant_host import run_tenant_host
from talaria.channels import service
from talaria.gateway import daemon
from talaria.schedules import scheduler


async def test_only_linked_users_and_groups_are_routed_to_tenant(harness):
    messenger = messengers.create_fake_messenger("telegram")
    harness.environ |= messenger.get_environ()

    async def send_and_expect(user, text, expected_text, chat=None):
        messenger.send_user_message(user, text, chat, mention=bool(chat))
        await wait_until(
            lambda: any(
                expected_text in message.text
                for message in messenger.list_bot_messages(chat or messenger.get_private_chat(user))
            )
        )

    async with run_tenant_host(harness) as host:
        ann = host.create_tenant_client("ann")
        host.tenant_service.link_chat("ann", f"telegram:{messenger.unknown_user}")
        host.tenant_service.link_chat("ann", f"telegram:{messenger.group}")
        task = asyncio.create_task(
            daemon.run_services(host.homes, {"channels": service.run_channels, "jobs": scheduler.run_scheduler})
        )
        try:
            await send_and_expect(messenger.unknown_user, "Hi", "Hello.")
            assert len(host.get_runtime("ann").conversations.list_recent(9)) == 1
            assert not host.runtime.conversations.list_recent(9)
            await send_and_expect(messenger.unknown_user, "/profile set default", "Only the bot's owner")
            await send_and_expect(messenger.owner, "/start", "role here is guest", messenger.group)
            job = {"schedule": "in 1s", "shell": "echo from-a-job", "deliver": "home"}
            assert (await ann.post("/api/schedules", json=job)).is_success
            await wait_until(
                lambda: any(
                    "from-a-job" in message.text
                    for message in messenger.list_bot_messages(messenger.get_private_chat(messenger.unknown_user))
                )
            )
            assert not messenger.list_bot_messages(messenger.get_private_chat(messenger.owner))
            host.tenant_service.update_tenant("ann", state="suspended")
            await send_and_expect(messenger.unknown_user, "Hi", "suspended")
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
            messenger.close()


def test_single_user_gateway_imports_no_tenant_module(harness):
    code = """
import asyncio, sys
from talaria.config.home import Home
from talaria.gateway.daemon import create_pool
from talaria.server.bind_config import BindConfig
from talaria.server.serve import run_server
async def main():
    pool = await create_pool(Home.locate())
    async with run_server(pool, BindConfig.from_runtime(pool.get_runtime("default"))):
        print([name for name in sys.modules if "tenan" in name or name == "cryptography"])
    await pool.close()
asyncio.run(main())
"""
    environ = {"TALARIA_HOME": str(harness.home.path), "API_SERVER_KEY": "k" * 20, "API_SERVER_PORT": "0"}
    result = subprocess.run([sys.executable, "-c", code], env=environ, capture_output=True, text=True)
    assert result.stdout.strip() == "['talaria.config.sections.tenants']", result.stderr
    assert not list(harness.home.path.glob("tenants*"))
