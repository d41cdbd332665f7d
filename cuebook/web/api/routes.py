"""The status, the lanes and the schedules, and the guard of every route here."""

from typing import Any

from fastapi import APIRouter, Depends, Request

from cuebook.book import Cuebook
from cuebook.operations.lanes import set_rate_as_typed
from cuebook.operations.schedules import run_now
from cuebook.operations.status import read_status
from cuebook.web.api.jobs import add_job_routes
from cuebook.web.api.shapes import NewRate, Who
from cuebook.web.errors import Refusal

NOBODY = Who()


async def _same_origin(request: Request) -> None:
    """A proxy that adds the token for the dashboard adds it to another site's form too."""
    headers, host = request.headers, request.url.netloc
    if site := headers.get("sec-fetch-site"):
        is_foreign = site not in ("same-origin", "none")
    else:
        is_foreign = "origin" in headers and not headers["origin"].endswith(f"://{host}")
    if is_foreign and request.method != "GET":
        raise Refusal(403, "CROSS_SITE", "a page of another site may not make changes")


def operator_routes(book: Cuebook) -> APIRouter:
    api = APIRouter(dependencies=[Depends(_same_origin)])
    add_job_routes(api, book)

    @api.get("/status")
    def show_status() -> dict[str, Any]:
        return read_status(book.broker.ledger)

    @api.post("/lanes/{lane}/pause", status_code=204)
    def pause_lane(lane: str, who: Who = NOBODY) -> None:
        book.lanes.pause(lane, **dict(who))

    @api.post("/lanes/{lane}/resume", status_code=204)
    def resume_lane(lane: str, who: Who = NOBODY) -> None:
        book.lanes.resume(lane, **dict(who))

    @api.post("/lanes/{lane}/rate", status_code=204)
    def set_lane_rate(lane: str, new: NewRate) -> None:
        set_rate_as_typed(book.lanes, lane, new.rate, by=new.by, reason=new.reason)

    @api.post("/schedules/{name:path}/run", status_code=202)
    def run_schedule(name: str, who: Who = NOBODY) -> dict[str, str]:
        return {"job": run_now(book.broker, name, **dict(who))}

    return api
