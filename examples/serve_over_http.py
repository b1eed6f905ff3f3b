"""Serves a model of `auto_fit`'s over HTTP, from processes that never import JAX.

    python serve_over_http.py
    gunicorn --preload --workers 2 'serve_over_http:make_app("loans.jboost")'
    curl localhost:8000 -d '{"income": 41000, "purpose": "car", "applied": "2024-05-17"}'

The first command fits the model and saves it. A POST takes one row or a list of rows, and a GET describes the columns.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any

from jboost.serving import Predictor

MAX_REQUEST_BYTES = 2**20


def make_app(path: str) -> Callable[..., Iterable[bytes]]:
    """Make a WSGI application. With --preload, gunicorn calls this once, and its workers share the predictor."""
    predictor = Predictor(path, n_jobs=1)  # the workers use the cores already
    columns = dict(zip(predictor.feature_names, predictor.feature_kinds))

    def answer(request: dict[str, Any]) -> tuple[str, Any]:
        if request["REQUEST_METHOD"] != "POST":
            return "200 OK", {"columns": columns, "categories": predictor.categories, "classes": predictor.classes}
        if (size := int(request.get("CONTENT_LENGTH") or 0)) > MAX_REQUEST_BYTES:
            return "413 Content Too Large", {"error": f"A request may have at most {MAX_REQUEST_BYTES} bytes"}
        try:
            rows = json.loads(request["wsgi.input"].read(size))
            probabilities, labels = predictor.predict(rows), predictor.predict(rows, output="label")
        except (TypeError, ValueError) as error:
            return "400 Bad Request", {"error": str(error)}
        return "200 OK", {"probabilities": probabilities.tolist(), "labels": labels.tolist()}

    def app(request: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        status, body = answer(request)
        start_response(status, [("Content-Type", "application/json")])
        return [json.dumps(body).encode()]

    return app


if __name__ == "__main__":
    import numpy as np
    import pandas as pd

    import jboost

    rng, rows = np.random.default_rng(0), 1000
    loans = pd.DataFrame(
        {
            "income": rng.lognormal(10.5, 0.5, rows).round(),
            "purpose": rng.choice(["car", "house", "travel"], rows),
            "applied": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=rows), unit="D"),
        }
    )
    risk = 3 * (10.5 - np.log(loans["income"])) + (loans["purpose"] == "travel") + rng.logistic(size=rows)
    model = jboost.auto_fit(loans, np.where(risk > 0, "defaulted", "repaid"), effort="fast")
    jboost.save(model, "loans.jboost")

    row = {"income": 41000, "purpose": "car", "applied": "2024-05-17"}
    print(f"The probability of {model.classes[1]!r} is {Predictor('loans.jboost').predict(row)[0]:.2f}")
