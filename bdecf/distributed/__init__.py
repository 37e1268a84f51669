"""The only code that imports Ray: start-up, the worker pool, search routing, data parallelism."""
