"""The asyncio client. scripts/generate-python makes `_blocking` from these modules, except for `runtime`."""
