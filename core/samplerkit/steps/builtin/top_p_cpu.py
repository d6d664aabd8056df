from samplerkit.backends.cpu.row import Row


def apply(row: Row) -> None:
    row.keep_from(row.crossing(row.values, row.settings.top_p))
