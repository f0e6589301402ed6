"""Record an agent's calls as they pass through the proxy.

Text and its digests stay in the decoder's memory. Only counts leave it.
"""
