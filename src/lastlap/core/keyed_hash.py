"""The hash that stands for a job's text, without the 3.5 MB of OpenSSL that `hashlib` loads."""

from _blake2 import blake2b

__all__ = ["blake2b"]
