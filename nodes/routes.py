"""Serves what the templates and the help pages need, and ComfyUI does not serve by itself."""

from __future__ import annotations

from pathlib import Path

from aiohttp import web
from server import PromptServer

PACK = Path(__file__).parents[1]


def add_routes() -> None:
    routes = PromptServer.instance.routes
    if (PACK / "samples").is_dir():  # a missing one would stop ComfyUI from starting
        routes.static("/weightsmith/samples", PACK / "samples")  # for web/samples.js
    routes.get(r"/extensions/{pack}/docs/{node:Weightsmith\w+}/{locale}.md")(_help_page)


async def _help_page(request: web.Request) -> web.FileResponse:
    """ComfyUI's page cuts a folder's name at its first dot, so in `Pack-1.0` it finds no help."""
    return web.FileResponse(PACK / "web/docs" / f"{request.match_info['node']}.md")
