"""What our side of the page asks the server for."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web
from server import PromptServer

from ..core.errors import WeightsmithError
from .host.errors import explain
from .matting.downloads import cancel_download, list_downloads, start_download
from .matting.live_mask import live_mask

PACK = Path(__file__).parents[1]

Handler = Callable[[web.Request], Awaitable[web.Response]]


def add_routes() -> None:
    routes = PromptServer.instance.routes
    if (PACK / "samples").is_dir():  # a missing one would stop ComfyUI from starting
        routes.static("/weightsmith/samples", PACK / "samples")  # for web/samples.js
    routes.get(r"/extensions/{pack}/docs/{node:Weightsmith\w+}/{locale}.md")(_help_page)
    routes.get("/weightsmith/downloads")(list_downloads)
    routes.post("/weightsmith/downloads/{file}")(_explaining(start_download))
    routes.post("/weightsmith/downloads/{file}/cancel")(_explaining(cancel_download))
    routes.post("/weightsmith/mask")(_explaining(live_mask))


def _explaining(handler: Handler) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            return await handler(request)
        except WeightsmithError as error:
            return web.json_response({"error": explain(error)}, status=400)

    return handle


async def _help_page(request: web.Request) -> web.FileResponse:
    """ComfyUI's page cuts a folder's name at its first dot, so in `Pack-1.0` it finds no help."""
    return web.FileResponse(PACK / "web/docs" / f"{request.match_info['node']}.md")
