"""Shared memory: what each op needs of it, where that lies, and the barriers that keep threads in step."""
