import math

from samplerkit.backends.cpu import draws
from samplerkit.backends.cpu.row import Row


def apply(row: Row) -> None:
    tau, eta = row.settings.mirostat_tau, row.settings.mirostat_eta
    mu, log_p = draws.recall(row, initial=2 * tau)
    if log_p is not None:
        mu -= eta * (-log_p / math.log(2) - tau)
    row.keep_from(row.logit_of(-mu * math.log(2)))
    draws.remember(row, mu)
