"""What the service tells Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.seconds = Histogram(
            "metatgn_request_seconds",
            "From a request to its reply.",
            ["path", "status"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.events = Gauge("metatgn_events", "Events that the run holds.", registry=registry)
        self.waiting = Gauge("metatgn_waiting_rows", "Rows in the queue.", registry=registry)
        self.taken = Counter("metatgn_taken_events", "Events taken in.", registry=registry)
        self.late = Counter("metatgn_late_events", "Those that were late.", registry=registry)
        self.duplicates = Counter("metatgn_duplicates", "Events skipped.", registry=registry)
