"""Prometheus's figures. No label takes a value that a client chose, so the number of series is bounded."""

from collections import deque
from math import nan

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector, generate_latest

from mvcn_fast._common.errors import printable
from mvcn_fast._web.server.places import QUEUE, Places
from mvcn_fast._web.server.watching import Loaded

_ROUTES = ("/predict", "/model", "/health", "/metrics")
_RECENT = 1000  # photos


class Metrics:
    def __init__(self, places: Places) -> None:
        self._registry = registry = CollectorRegistry()
        self._recent: deque[bool] = deque(maxlen=_RECENT)
        self._labels: set[str] = set()
        self._requests = Counter("mvcn_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram("mvcn_request_seconds", "From head to answer.", ["route"], registry=registry)
        self._answers = Counter("mvcn_answers", "Photos by their likeliest class.", ["label"], registry=registry)
        self._unknown = Counter("mvcn_unknown_photos", "Photos of none of the classes.", registry=registry)
        self._unreadable = Counter("mvcn_unreadable_photos", "Photos that could not be read.", registry=registry)
        self._share = Gauge("mvcn_unknown_share", f"Of the last {_RECENT} photos with a verdict.", registry=registry)
        self._model = Info("mvcn_model", "The model that answers now.", registry=registry)
        Gauge("mvcn_queue_places", "Places taken in the queue.", registry=registry).set_function(places.taken)
        Gauge("mvcn_queue_capacity", "Places that the queue has.", registry=registry).set(QUEUE)
        ProcessCollector(registry=registry)

    def count_request(self, path: str, status: int, seconds: float) -> None:
        route = path if path in _ROUTES else "other"
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_answer(self, name: str, is_unknown: bool | None) -> None:
        self._labels.add(name)
        self._answers.labels(printable(name)).inc()
        if is_unknown is None:
            self._recent.clear()  # they were an earlier model's
        else:
            self._unknown.inc(is_unknown)
            self._recent.append(is_unknown)

    def count_unreadable(self) -> None:
        self._unreadable.inc()

    def text(self, current: Loaded) -> bytes:
        for name in self._labels.difference(current.model.names):  # or every class of every past model would stay
            self._labels.remove(name)
            self._answers.remove(printable(name))
        self._model.info({"version": current.version})
        self._share.set(sum(self._recent) / len(self._recent) if self._recent else nan)
        return generate_latest(self._registry)
