"""The bodies of requests and replies."""

from typing import Literal

from pydantic import BaseModel, StrictBool, StrictInt

from cuebook.actors.commerce.values import Activation, Order, Payment, Replay, Resolution
from cuebook.actors.common.web import Body


class NewOrder(Body):
    user_id: str
    amount: StrictInt
    currency: str
    items: dict[str, StrictInt] = {}
    email: str | None = None
    phone: str | None = None
    id: str | None = None


class NewPayment(Body):
    order_id: str
    gateway: str


class NewActivation(Body):
    order_id: str
    operator: str
    sim_type: Literal["physical", "esim"] = "physical"
    iccid: str | None = None
    msisdn: str | None = None
    identity_verified: StrictBool = False


class IdentityResult(Body):
    verified: StrictBool


class Stock(Body):
    quantity: StrictInt | None


class Retrying(Body):
    iccid: str | None = None
    repeat_safe: StrictBool = False


class Resolving(Body):
    resolution: Resolution
    by: str
    note: str | None = None


class WholeOrder(BaseModel):
    order: Order
    payments: list[Payment]
    activation: Activation | None


class Queued(BaseModel):
    job_id: str | None


class Retried(BaseModel):
    result: Replay
