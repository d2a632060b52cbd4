"""The blocking client. Only `runtime` is written by hand: the other modules are generated from `_async`."""
