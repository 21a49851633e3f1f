"""`ct.call` and `ct.op` in each framework. Each module or package here is a `cutile.portable.frameworks.Framework`."""
