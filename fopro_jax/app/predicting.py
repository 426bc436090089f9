"""A model behind HTTP, for `fopro serve`. docs/shipping.md lists its addresses."""

import ipaddress
import threading
from typing import Any

import flask
from flask import request
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from fopro_jax.app.server import LOCAL_NAMES, MAX_UPLOAD, TOO_LARGE
from fopro_jax.model.classifier import Classifier


def create_app(classifier: Classifier, host: ipaddress.IPv4Address) -> flask.Flask:
    app, computing = flask.Flask(__name__, static_folder=None), threading.Lock()
    app.config["MAX_CONTENT_LENGTH"] = MAX_UPLOAD
    # Under a name of its own, a web page could otherwise read the answers of a local server.
    app.config["TRUSTED_HOSTS"] = [str(host), *LOCAL_NAMES] if host.is_loopback else None

    @app.errorhandler(HTTPException)
    def explain(error: HTTPException) -> tuple[dict[str, Any], int]:
        text = TOO_LARGE if isinstance(error, RequestEntityTooLarge) else error.description
        return {"error": text}, error.code or 400

    @app.get("/health")
    def health() -> dict[str, Any]:
        return {"status": "ok", "classes": classifier.class_names}

    @app.post("/predict")
    def predict() -> dict[str, Any]:
        top = request.args.get("top", type=int) if "top" in request.args else 1
        if top is None or top < 1:
            flask.abort(400, "top is a whole number from 1.")
        image = _upload()
        with computing:  # One image takes every core, and a huge one much of the memory.
            (answer,) = classifier.predict(image, top=top)
        if answer.problem:
            flask.abort(400, f"That file cannot be read: {answer.problem}. Send a photo.")
        return {
            "label": answer.label,
            "confidence": answer.confidence,
            "unknown": answer.is_unknown,
            "top": [{"label": name, "probability": p} for name, p in answer.top],
        }

    return app


def _upload() -> bytes:
    """The request's body, or the one file of its form."""
    if request.mimetype != "multipart/form-data":
        return request.get_data()
    files = [file for _, file in request.files.items(multi=True)]
    if len(files) != 1:
        flask.abort(400, f"The form has {len(files)} files. Send one.")
    return files[0].read()
