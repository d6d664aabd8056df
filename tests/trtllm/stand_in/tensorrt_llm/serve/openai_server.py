"""Follows 00057725."""

import json

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse

from tensorrt_llm.serve.openai_protocol import ChatCompletionRequest, CompletionRequest


class OpenAIServer:
    def __init__(self, llm, model):
        self.llm, self.app = llm, FastAPI()
        self.app.add_exception_handler(
            RequestValidationError, lambda _, error: JSONResponse({"error": str(error)}, 400)
        )
        self.app.add_api_route("/v1/completions", self.openai_completion, methods=["POST"])
        self.app.add_api_route("/v1/chat/completions", self.openai_chat, methods=["POST"])

    @staticmethod
    def create_error_response(message):
        error = {"object": "error", "message": message, "type": "BadRequestError", "code": 400}
        return JSONResponse(error, 400)

    async def openai_completion(self, request: CompletionRequest):
        return self._answer(request, request.prompt)

    async def openai_chat(self, request: ChatCompletionRequest):
        return self._answer(request, request.messages[-1].content)

    def _answer(self, request, prompt):
        try:
            promise = self.llm.generate_async(prompt, request.to_sampling_params(vocab_size=1))

            def body():
                output = promise.result().outputs[0]
                return {"choices": [{"text": output.text, "token_ids": output.token_ids}]}

            def events():
                yield f"data: {json.dumps(body())}\n\n"

            return StreamingResponse(events()) if request.stream else JSONResponse(body())
        except Exception as error:
            return self.create_error_response(str(error))
