from samplerkit.backends.cpu.row import Row


def apply(row: Row) -> None:
    row.keep_best(max(row.settings.top_k, row.settings.min_keep))
