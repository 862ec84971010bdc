"""The bodies, as the OpenAPI description shows them."""

from typing import Literal

from pydantic import BaseModel, Field

_PHOTO = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"photos": {"type": "array", "items": _PHOTO}}}
PHOTOS = {"content": {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _PHOTO}}}


class Prediction(BaseModel):
    label: str
    probability: float


class Answer(BaseModel):
    file: str | None = Field(description="The file's name in a form.")
    predictions: list[Prediction] = Field(description="The likeliest first.")
    familiarity: float | None = Field(description="Null where the model cannot tell, as then is `unknown`.")
    unknown: bool | None


class Unreadable(BaseModel):
    file: str
    error: str


class ServedModel(BaseModel):
    version: str = Field(description="A digest of the model's files, as in the header X-Model-Version.")
    classes: list[str]
    gives_familiarity: bool


class Health(BaseModel):
    status: Literal["ok", "busy"]
    classes: int
    loads: int = Field(description="It grows by one whenever a newly saved model takes over.")


class Refusal(BaseModel):
    error: str
