import pytest
from hypothesis import given
from hypothesis import strategies as st

np = pytest.importorskip("numpy")

from talaria.store.search.word_vectors import (  # noqa: E402
    compute_max_similarities,
    normalize_vectors,
    pack_word_vectors,
    score_passages,
)


@given(st.integers(0, 999), st.lists(st.integers(1, 9), min_size=1, max_size=70), st.sampled_from([250, 384]))
def test_packed_vectors_preserve_cosines_within_a_bound(seed, counts, width):
    random = np.random.default_rng(seed)
    passages = [(random.normal(size=width) + random.normal(0, 0.5, (count, width))).astype("f") for count in counts]
    query = np.stack([passages[-1][0], random.normal(size=width)])
    exact = np.stack([(normalize_vectors(vectors) @ normalize_vectors(query).T).max(0) for vectors in passages])
    cosines = compute_max_similarities(query, list(map(pack_word_vectors, passages)))
    assert abs(cosines - exact).max() < 0.08
    assert cosines[:, 0].argmax() == len(passages) - 1


def test_zero_vectors_have_zero_similarity():
    assert compute_max_similarities([[0] * 8, [1] * 8], [pack_word_vectors(np.zeros((2, 8), "f"))]).tolist() == [[0, 0]]


def test_word_match_counts_for_adjacent_passages_of_the_same_document_only():
    cosines = np.array([[1, 0], [0, 1], [0, 0], [1, 0], [0, 1], [0, 0]], "f")
    scores = score_passages(cosines, [1, 1], [True, True, True, False, True])
    assert scores[0] > scores[3] > scores[2] > 0
    assert np.argmax(score_passages(cosines, [1, 9], [False] * 5)) == 1
