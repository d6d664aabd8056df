"""The samplers of llama.cpp build 9222, called through its shared library with no model."""

import ctypes
from ctypes import POINTER, c_bool, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from functools import cache

import numpy as np

from tests.support.environment import LLAMA_CPP

TOKEN_DATA = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
# llama_sampler_init_dry_testing: the one constructor that takes breakers as ids.
INIT_DRY = "_Z30llama_sampler_init_dry_testingiffiiRKSt6vectorIS_IiSaIiEESaIS1_EE"
WHOLE_HISTORY = 1 << 21


class TokenDataArray(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool))


@cache
def function(name, returns=c_void_p):
    found = getattr(ctypes.CDLL(str(LLAMA_CPP / "lib/libllama.so")), name)
    found.restype = returns
    return found


def init(name, *arguments):
    return c_void_p(function(f"llama_sampler_init_{name}")(*arguments))


def init_dry(settings, context):
    """Each breaker is a std::vector of one id, which is three pointers: begin, end, capacity."""
    ids = np.array(settings.get("dry_breaker_ids", []), np.int32)
    inner = (ids.ctypes.data + 4 * (np.arange(len(ids))[:, None] + [0, 1, 1])).astype(np.uint64)
    outer = (c_void_p * 3)(inner.ctypes.data, *[inner.ctypes.data + inner.nbytes] * 2)
    shape = (c_float(settings["dry_multiplier"]), c_float(settings.get("dry_base", 1.75)))
    limits = (settings.get("dry_allowed_length", 2), settings.get("dry_range") or context)
    return c_void_p(function(INIT_DRY)(context, *shape, *limits, outer))


def init_step(step, settings, context):
    def floats(*names):
        return [c_float(settings[name]) for name in names]

    least = c_size_t(settings.get("min_keep", 1))
    if step == "dry":
        return init_dry(settings, context)
    if step == "penalties":
        amounts = floats("repetition_penalty", "frequency_penalty", "presence_penalty")
        return init(step, settings.get("penalty_range") or context, *amounts)
    if step == "temperature" and "dynatemp_range" in settings:
        return init("temp_ext", *floats("temperature", "dynatemp_range", "dynatemp_exponent"))
    if step == "temperature":
        return init("temp", *floats(step))
    if step == "top_k":
        return init(step, settings[step])
    if step == "top_n_sigma":
        return init(step, *floats(step))
    if step == "mirostat":
        return init("mirostat_v2", c_uint32(0), *floats("mirostat_tau", "mirostat_eta"))
    if step == "adaptive_p":
        return init(step, *floats("adaptive_target", "adaptive_decay"), c_uint32(0))
    if step == "xtc":
        return init(step, *floats("xtc_probability", "xtc_threshold"), least, c_uint32(0))
    return init(step, *floats({"typical": "typical_p"}.get(step, step)), least)


class LlamaChain:
    """`settings["order"]` names the steps to run."""

    def __init__(self, settings, context=WHOLE_HISTORY):
        self.chain = c_void_p(function("llama_sampler_chain_init")(c_bool(True)))
        for step in settings["order"]:
            function("llama_sampler_chain_add", None)(
                self.chain, init_step(step, settings, context)
            )
        self._apply = function("llama_sampler_apply", None)
        self._apply.argtypes = (c_void_p, POINTER(TokenDataArray))

    def __del__(self):
        function("llama_sampler_free", None)(self.chain)

    def accept(self, tokens):
        accept = function("llama_sampler_accept", None)
        for token in tokens:
            accept(self.chain, c_int32(token))

    def load(self, logits, table=None):
        self.table = np.zeros(len(logits), TOKEN_DATA) if table is None else table
        self.table["id"], self.table["logit"] = np.arange(len(logits)), logits
        self.array = TokenDataArray(self.table.ctypes.data, len(logits), -1, False)

    def apply(self):
        self._apply(self.chain, self.array)

    def candidates(self):
        # XTC drops candidates by moving the start of the array.
        skipped = (self.array.data - self.table.ctypes.data) // TOKEN_DATA.itemsize
        return self.table[skipped:][: self.array.size]

    def drawn(self):
        """The token that mirostat or adaptive-p drew. None after other steps, which draw none."""
        selected = self.array.selected
        return None if selected < 0 else int(self.candidates()["id"][selected])

    def logits(self):
        kept = self.candidates()
        logits = np.full(len(self.table), -np.inf, np.float32)
        logits[kept["id"]] = kept["logit"]
        return logits
