"""One module per way of reaching a verdict. Each probe takes a `Bench` and gives a `Finding`."""
