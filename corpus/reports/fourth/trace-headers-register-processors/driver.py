import json

import sentry_sdk
from opentelemetry.sdk.trace import TracerProvider
from sentry_sdk.integrations.opentelemetry import SentryPropagator, SentrySpanProcessor

JOBS, SHARDS = 400, 200


class Dispatcher:
    def __init__(self):
        provider = TracerProvider()
        provider.add_span_processor(SentrySpanProcessor())
        self.tracer = provider.get_tracer("batch-inference")
        self.propagator = SentryPropagator()

    def task(self, job, shard):
        headers = {}
        self.propagator.inject(headers)
        return json.dumps({"job": job, "shard": shard, "headers": headers})

    def plan(self, job):
        with self.tracer.start_as_current_span("plan"):
            return [self.task(job, shard) for shard in range(SHARDS)]


def main():
    sentry_sdk.init(dsn="", instrumenter="otel", default_integrations=False, spotlight=False)
    dispatcher = Dispatcher()
    written = 0
    for job in range(JOBS):
        written += sum(map(len, dispatcher.plan(job)))
    print(f"{written} bytes of tasks")


if __name__ == "__main__":
    main()
