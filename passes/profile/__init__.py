"""The in-kernel profiler: a pass that records spans, and the reader of what it records. Internal."""
