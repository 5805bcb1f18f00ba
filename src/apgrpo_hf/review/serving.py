"""Serves the page to one person on this machine."""

import secrets
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

import gradio as gr
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from apgrpo_hf.errors import InputError

_HOST = "127.0.0.1"
# Gradio can also take uploads, give out files and fetch addresses. The page needs none of that.
_PAGES = ("/", "/config", "/theme.css", "/favicon.ico", "/gradio_api/app_id", "/gradio_api/info")
_BELOW = ("/assets/", "/static/", "/svelte/", "/gradio_api/queue/", "/gradio_api/heartbeat/")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'",
    "X-Frame-Options": "DENY",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
}


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on port {port}: {error}. Choose another --port, or leave it out."
        ) from error


def serve(blocks: gr.Blocks, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """The address holds a key, since this machine's other users, and other sites, can reach loopback too."""
    app, key, port = FastAPI(openapi_url=None), secrets.token_urlsafe(16), listener.getsockname()[1]
    cookie = f"apgrpo-review-{port}"

    @app.middleware("http")
    async def guard(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        response: Response
        path = request.url.path
        if secrets.compare_digest(request.query_params.get("key", "").encode(), key.encode()):
            response = RedirectResponse("/")
            response.set_cookie(cookie, key, httponly=True, samesite="lax")
        elif not secrets.compare_digest(request.cookies.get(cookie, "").encode(), key.encode()):
            response = PlainTextResponse("Open the whole address that “apgrpo review” printed.", 403)
        elif path in _PAGES or path.startswith(_BELOW):
            response = await respond(request)
        else:
            response = Response(status_code=404)
        response.headers.update(_HEADERS)
        return response

    here = Path(__file__).parent
    gr.mount_gradio_app(
        app,
        blocks,
        "",
        theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]).set(
            button_primary_background_fill="*primary_700"
        ),
        css=(here / "page.css").read_text("utf-8"),
        head=f"<script>{(here / 'page.js').read_text('utf-8')}</script>",
        footer_links=[],
        # It would keep each answer and recording in the browser's storage.
        run_history=False,
        ssr_mode=False,
        enable_monitoring=False,
        mcp_server=False,
        pwa=False,
    )
    announce(f"http://{_HOST}:{port}/?key={key}")
    config = uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([listener])
