from .processor import LogitsProcessor as LogitsProcessor
from .sampling import generate_kwargs as generate_kwargs
