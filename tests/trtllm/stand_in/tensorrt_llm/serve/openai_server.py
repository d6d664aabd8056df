"""Follows 00057725. Msgpack bodies and the image server follow a file of late 2026."""

import json

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.routing import APIRoute

from tensorrt_llm.serve.openai_protocol import ChatCompletionRequest, CompletionRequest
from tensorrt_llm.visual_gen import VisualGen


class RequestFromRouter(Request):
    """The router of disaggregated serving sends msgpack as JSON's content type, with a header."""

    async def json(self):
        if self.headers.get("x-trtllm-msgpack") != "1":
            return await super().json()
        import msgspec

        return msgspec.msgpack.decode(await self.body())


class RouteFromRouter(APIRoute):
    def get_route_handler(self):
        handle = super().get_route_handler()

        async def handle_either(request):
            return await handle(RequestFromRouter(request.scope, request.receive))

        return handle_either


class OpenAIServer:
    def __init__(self, llm, model, reads_msgpack=False):
        self.llm, self.app = llm, FastAPI()
        if isinstance(llm, VisualGen):
            self.app.add_api_route("/v1/images/generations", llm.generate, methods=["POST"])
            return
        if reads_msgpack:
            self.app.router.route_class = RouteFromRouter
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
