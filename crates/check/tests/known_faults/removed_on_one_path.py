"""A request's state is removed when it succeeds, and not when it is cancelled."""


class Scheduler:
    def __init__(self):
        self.states = {}

    def add_request(self, request_id, prompt):
        self.states[request_id] = self.model.prefill(prompt)  # expect: likely state-never-removed

    def finish(self, request_id):
        del self.states[request_id]

    def cancel(self, request_id):
        self.waiting.remove(request_id)
