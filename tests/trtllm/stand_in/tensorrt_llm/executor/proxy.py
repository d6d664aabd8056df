"""The client's side of the workers. Follows 5cf9be2e."""

from tensorrt_llm.executor.base_worker import ErrorResponse


class GenerationExecutorProxy:
    def __init__(self, worker):
        self.worker, self._results = worker, {}

    def submit(self, client_id, prompt, params, result):
        self._results[client_id] = result
        self.worker.enqueue_request(client_id, prompt, params)

    def dispatch_result_task(self):
        """One thread runs this for all requests. It forgets one at its first error."""
        for response in self.worker.await_responses():
            self._results[response.client_id].handle_response(response)
            if isinstance(response, ErrorResponse) or response.result.is_final:
                del self._results[response.client_id]
