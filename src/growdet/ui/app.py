"""The routes. Each calls the workspace, and turns what it says into JSON."""

import mimetypes
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field
from starlette.background import BackgroundTask

from growdet.api.workspace import Workspace
from growdet.errors import GrowdetError
from growdet.ui import views
from growdet.ui.changes import Change, Edge, apply_once
from growdet.ui.downloads import Downloads, Order
from growdet.workspace.photos import name_of

STATIC = Path(__file__).with_name("static")
LARGEST_SIDE = 4096


class OnScreen(BaseModel):
    photos: list[str] = Field([], max_length=300)  # the one in the editor, and then the others on screen
    since: int = -1


class PictureWanted(BaseModel):
    photo: str
    side: int = Field(LARGEST_SIDE, ge=16, le=LARGEST_SIDE)
    box: list[Edge] | None = Field(None, min_length=4, max_length=4)


def build_app(workspace: Workspace) -> FastAPI:
    downloads = Downloads(workspace)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with downloads.scratch:
            yield

    async def same_folder(request: Request) -> None:
        """A tab can outlive its server, and the next one on that port may have photos of the same names."""
        if request.headers.get("growdet-folder", workspace.photos.key) != workspace.photos.key:
            raise HTTPException(409, "the server now has another folder open")

    app = FastAPI(openapi_url=None, lifespan=lifespan, dependencies=[Depends(same_folder)])
    _explain_errors(app)
    _add_photo_routes(app, workspace)
    _add_model_routes(app, workspace, downloads)
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry often has this wrong
    app.mount("/", StaticFiles(directory=STATIC, html=True))
    return app


def _explain_errors(app: FastAPI) -> None:
    @app.exception_handler(GrowdetError)
    def refused(_: Request, error: GrowdetError) -> Response:
        return JSONResponse({"detail": name_of(str(error))}, 400)

    @app.exception_handler(OSError)
    def failed(_: Request, error: OSError) -> Response:
        """Such as a full disk. The page keeps the edit, and sends it again."""
        return JSONResponse({"detail": name_of(str(error))}, 503)

    @app.exception_handler(RequestValidationError)
    def malformed(_: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        return JSONResponse({"detail": f"{fault['loc'][-1]}: {fault['msg']}"}, 422)


def _add_photo_routes(app: FastAPI, workspace: Workspace) -> None:
    @app.get("/api/folder")
    def folder() -> Response:
        return JSONResponse(views.folder(workspace))

    @app.post("/api/state")
    def state(shown: OnScreen) -> Response:
        workspace.scan_if_due()
        workspace.watch(shown.photos)
        workspace.learn_if_due()
        return JSONResponse(views.state(workspace, shown.photos, shown.since))

    @app.post("/api/change")
    def change(change: Annotated[Change, Body()]) -> Response:
        return JSONResponse(views.effect(workspace, apply_once(change, workspace.labels)))

    @app.get("/api/picture")
    def picture(wanted: Annotated[PictureWanted, Query()], request: Request) -> Response:
        photos, levels = workspace.photos, workspace.levels
        tag = {"ETag": f'"{photos.stamp(wanted.photo)}-{views.levels_key(levels)}"'}
        if request.headers.get("if-none-match") == tag["ETag"]:
            return Response(None, 304, tag)
        return Response(photos.jpeg(wanted.photo, wanted.side, wanted.box, levels), 200, tag, "image/jpeg")

    @app.get("/api/next")
    def what_next() -> list[str]:
        return workspace.what_next()

    @app.get("/api/matches")
    def matches(conf: float, label: int | None = None) -> list[str]:
        return workspace.matches(label, conf)

    @app.get("/api/suspects")
    def suspects() -> views.Json:
        return views.suspects(workspace)


def _add_model_routes(app: FastAPI, workspace: Workspace, downloads: Downloads) -> None:
    @app.get("/api/train")
    def training_plan() -> views.Json:
        return views.training_plan(workspace)

    @app.post("/api/train")
    def train(minutes: Annotated[float, Body(embed=True)]) -> None:
        workspace.train(minutes)

    @app.post("/api/train/cancel")
    def cancel() -> None:
        if workspace.training and not workspace.training.cancel():
            raise GrowdetError("it had already ended: every model is under Models")

    @app.post("/api/audit")
    def audit() -> None:
        workspace.audit()

    @app.post("/api/learning")
    def switch_learning(on: Annotated[bool, Body(embed=True)]) -> None:
        workspace.learns_by_itself = on

    @app.post("/api/model")
    def use_model(run: Annotated[str, Body(embed=True)]) -> None:
        workspace.use_model(run)

    @app.post("/api/downloads")
    def prepare(order: Order) -> views.Json:
        return {"url": f"/api/downloads/{downloads.prepare(order)}"}

    @app.get("/api/downloads/{ticket}")
    def download(ticket: str) -> Response:
        if not (path := downloads.files.pop(ticket, None)):
            raise HTTPException(404, "that download is over: ask for it again")
        return FileResponse(path, filename=path.name, background=BackgroundTask(shutil.rmtree, path.parent))
