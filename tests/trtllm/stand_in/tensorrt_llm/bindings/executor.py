from enum import Enum

FinishReason = Enum("FinishReason", ["END_ID", "LENGTH", "CANCELLED"])
