"""Parameters and response headers of the long-polling routes."""

from typing import Annotated

from fastapi import Query, Response

Wait = Annotated[float, Query(ge=0, allow_inf_nan=False)]

Poll = Annotated[
    bool,
    Query(
        description="Allows an immediate response, with `Retry-After`: "
        "the seconds until the next poll. Used on AWS."
    ),
]


def set_retry_after(response: Response, seconds: int | None) -> Response:
    if seconds is not None:
        response.headers["Retry-After"] = str(seconds)
    return response
