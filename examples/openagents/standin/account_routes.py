"""Discovery, the catalog and credit."""

from aiohttp import web

from .service import Call


async def discover(call: Call) -> web.Response:
    """Answer the bare prefix. The real reply's shape is unknown, so nothing may rely on this."""
    return web.json_response({"standin": True})


async def list_models(call: Call) -> web.Response:
    """Answer `GET /models`."""
    return web.json_response(call.service.catalog.view())


async def show_credit(call: Call) -> web.Response:
    """Answer `GET /credit`."""
    return web.json_response({"credit": call.service.credit(call.account)})
