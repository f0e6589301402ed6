import pickle

from abreast.integrations.openagents.grants import _LikeTheProxy


def test_a_providers_terms_shape_a_workers_requests_without_its_client():
    terms = _LikeTheProxy(12)
    terms.headers, terms.client = {"authorization": "Bearer grant"}, lambda: "cannot be pickled"
    arrived = pickle.loads(pickle.dumps(terms.portable()))
    assert (arrived.headers, arrived.output_limit) == (terms.headers, 12)
    assert arrived.rewrite([("user", b"u"), ("system", b" s ")]) == [
        ("system", b"s"),
        ("user", b"u"),
    ]
