"""The addresses that the page calls, and who may call them."""

import dataclasses
import hmac
import mimetypes
from typing import Any
from urllib.parse import urlsplit

import flask
import numpy as np
from flask import request
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from fopro_jax.app.overview import describe_mistakes
from fopro_jax.app.server import LOCAL_NAMES, MAX_UPLOAD, TOO_LARGE
from fopro_jax.app.session import Session
from fopro_jax.app.updating import Update
from fopro_jax.app.views import View
from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.picture import Picture
from fopro_jax.data.roster import OUTLIER, Role
from fopro_jax.errors import FoproError
from fopro_jax.review.thumbnails import thumbnail

_SIDES = {"small": 360, "large": 1600}
_STRIP, _FOUND = 8, 24
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, and modules then fail.


def create_app(session: Session, token: str, *, is_proxied: bool = False) -> flask.Flask:
    """If it `is_proxied`, as on Colab, requests come under a host name that cannot be known."""
    app = flask.Flask(__name__, static_folder="page")
    app.config["MAX_CONTENT_LENGTH"] = MAX_UPLOAD
    app.config["TRUSTED_HOSTS"] = None if is_proxied else LOCAL_NAMES
    app.before_request(lambda: _admit(token, is_proxied))
    app.after_request(_add_headers)
    for kind in (FoproError, OSError, HTTPException):
        app.register_error_handler(kind, _explain)

    def checked(row: int) -> int:
        if request.args.get("edition") != session.edition or not 0 <= row < len(
            session.table.files
        ):
            flask.abort(404, "The run has no such file. Reload the page.")
        return row

    def describe(rows: np.ndarray) -> list[dict[str, Any]]:
        return [session.table.describe(row) for row in rows.tolist()]

    @app.get("/")
    def page() -> flask.Response:
        return app.send_static_file("index.html")

    @app.get("/api/state")
    def state() -> dict[str, Any]:
        return session.state(request.args.get("known", ""))

    @app.get("/api/rows")
    def rows() -> dict[str, Any]:
        get = request.args.get
        found, most = (
            session.rows(_view(), get("only", ""), get("kind", type=int)),
            get("most", _FOUND, type=int),
        )
        readable = found[session.table.readable[found]]
        if (row := get("like", type=int)) is not None:
            found = session.searcher.like(checked(row), readable, most)
        elif words := get("words", "").strip():
            found, fitting = session.searcher.matching(words, readable, most)
            return {"rows": found.tolist() if fitting or get("most") else [], "fitting": fitting}
        return {"rows": found.tolist()}

    @app.get("/api/mistakes")
    def mistakes() -> dict[str, Any]:
        classes = (request.args.get(key, type=int) for key in ("truth", "answer"))
        found = describe_mistakes(session.findings, *classes)
        for one in found["mistakes"]:
            one["files"] = describe(np.array(one["pulls"], int))
        return found

    @app.get("/api/files")
    def files() -> dict[str, Any]:
        wanted = request.args.getlist("row", type=int)
        return {"files": [session.table.describe(checked(row)) for row in wanted]}

    @app.get("/api/files/<int:row>/company")
    def company(row: int) -> dict[str, Any]:
        everyone, answers = np.arange(len(session.table.files)), session.choices.column
        labels = np.where(answers >= OUTLIER, answers, session.table.given)
        is_labelled = session.table.given[checked(row)] == OUTLIER and answers[row] >= 0
        label = int((answers if is_labelled else session.table.own)[row])
        trusted = everyone[(session.table.roles != Role.WEB) & (labels == label)]
        nearest = everyone[:0]
        if session.searcher.abilities()["like"] and session.table.readable[row]:
            others = everyone[session.table.readable & (everyone != row)]
            nearest = session.searcher.like(row, others, _STRIP)
        return {"trusted": describe(trusted[:_STRIP]), "nearest": describe(nearest)}

    @app.get("/pictures/<int:row>/<any(small, large):size>")
    @app.get("/pictures/test/<content>/<any(small, large):size>")
    def picture(size: str, row: int = 0, content: str = "") -> flask.Response:
        try:
            data = session.run.read_test(content) if content else session.run.read(checked(row))
            jpeg = thumbnail(Picture(data), _SIDES[size], quality=85)
        except UnreadableImage as reason:
            flask.abort(404, str(reason))
        headers = {"Cache-Control": "private, max-age=3600"}
        return flask.Response(jpeg, mimetype="image/jpeg", headers=headers)

    @app.post("/api/decide")
    def decide() -> dict[str, Any]:
        match body := request.get_json():
            case {"edition": str(edition), "rows": list(rows), "choice": str() | int() as choice}:
                steps = session.decide(
                    edition, _integers(rows), choice, bool(body.get("undecided"))
                )
            case {"edition": str(edition), "steps": list(given)}:
                steps = session.replay(edition, [_step(step) for step in given])
            case _:
                flask.abort(400, "Send an edition, and rows with a choice or steps.")
        return {"steps": steps, "state": session.state()}

    @app.post("/api/forget")
    def forget() -> dict[str, Any]:
        session.forget_alerts()
        return {"state": session.state()}

    @app.post("/api/apply")
    def apply() -> dict[str, Any]:
        session.apply()
        return {"state": session.state()}

    @app.post("/api/update")
    def update() -> dict[str, Any]:
        body, texts = (
            request.get_json(),
            ("edition", "name", "action", "label", "folder", "unwanted"),
        )
        if not (
            isinstance(body, dict) and all(isinstance(body.get(key, ""), str) for key in texts)
        ):
            flask.abort(400, f"Send rows, and text for {', '.join(texts)}.")
        given = {key: body.get(key, "") for key in texts}
        session.update(given.pop("edition"), Update(rows=_integers(body.get("rows", [])), **given))
        return {"state": session.state()}

    @app.post("/api/predict")
    def predict() -> dict[str, Any]:
        found = session.searcher.predict(request.get_data(), session.head)
        return dataclasses.asdict(found)

    return app


def _admit(token: str, is_proxied: bool) -> None:
    # Any site may link to the page or frame it, as a notebook does, but only with the token.
    if request.endpoint != "page":
        origin = urlsplit(request.origin or request.host_url).netloc
        is_ours = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        if not (is_ours and (is_proxied or origin == request.host)):
            flask.abort(403, "Other sites may not use this app.")
    # The scripts and styles are the package's own, and say nothing of the run.
    given = request.args.get("token", "").encode()
    if request.endpoint != "static" and not hmac.compare_digest(given, token.encode()):
        flask.abort(403, "Open the whole address that `fopro review` printed, with its token.")


def _add_headers(response: flask.Response) -> flask.Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _explain(error: Exception) -> flask.Response:
    text, status = str(error), 409
    if isinstance(error, RequestEntityTooLarge):
        text, status = TOO_LARGE, 413
    elif isinstance(error, HTTPException):
        text, status = error.description or error.name, error.code or 400
    return flask.Response(text.encode(errors="replace"), status, mimetype="text/plain")


def _view() -> View:
    get = request.args.get
    return View(
        label=get("label", type=int),
        group=get("group", type=int),
        decided={"yes": True, "no": False}.get(get("decided", "")),
        **{key: get(key, "") for key in ("source", "verdict", "reason", "path", "sort")},
    )


def _integers(values: Any) -> list[int]:
    if not (isinstance(values, list) and all(type(value) is int for value in values)):
        flask.abort(400, "Rows and labels are whole numbers.")
    return values


def _step(values: Any) -> tuple[int, int, int]:
    if len(_integers(values)) != 3:
        flask.abort(400, "A step is a row, its answer before, and its answer after.")
    return values[0], values[1], values[2]
