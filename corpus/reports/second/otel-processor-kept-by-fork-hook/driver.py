"""Run evaluation jobs, each traced under its own resource, and report where the time went."""

import random
import statistics
from collections import defaultdict

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

JOBS, SAMPLES = 600, 20


class TimingExporter(SpanExporter):
    def __init__(self):
        self.millis = defaultdict(list)

    def export(self, spans):
        for span in spans:
            self.millis[span.name].append((span.end_time - span.start_time) / 1e6)
        return SpanExportResult.SUCCESS


def run_job(job):
    exporter = TimingExporter()
    provider = TracerProvider(resource=Resource({"service.name": "evaluator", "job.id": job}))
    provider.add_span_processor(BatchSpanProcessor(exporter, max_export_batch_size=2048, max_queue_size=8192))
    tracer = provider.get_tracer("evaluator")
    rng = random.Random(job)
    for _ in range(SAMPLES):
        with tracer.start_as_current_span("sample"):
            with tracer.start_as_current_span("score") as span:
                span.set_attribute("score", statistics.fmean(rng.random() for _ in range(50)))
    provider.shutdown()
    return statistics.median(exporter.millis["score"])


def main():
    slowest = 0.0
    for job in range(JOBS):
        slowest = max(slowest, run_job(job))
    print(f"slowest job: {slowest:.3f} ms a sample")


if __name__ == "__main__":
    main()
