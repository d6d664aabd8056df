from .legacy import LegacyLogitsProcessor as LegacyLogitsProcessor
from .params import sampling_params as sampling_params
from .processor import LogitsProcessor as LogitsProcessor
