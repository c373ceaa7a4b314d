import pytest
from hypothesis import given
from hypothesis import strategies as st

from talaria.store.search.tokenizer import SearchTokenizer


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("发票", "请检查redis发票记录"),
        ("redis", "请检查redis发票记录"),
        ("猫", "我的猫叫小白"),
        ("договор", "по договору"),
        ("кредит", "два кредита"),
        ("ресторан", "в ресторане"),
        ("замок", "ключ от замка"),
        ("ЁЛКА", "у елки"),
        ("дети", "наш ребёнок"),
        ("invoices", "the Invoice's date"),
        ("buy", "she bought it"),
        ("cafe", "Café"),
        ("ｒｅｄｉｓ", "REDIS_URL"),
    ],
)
def test_forms_of_a_word_produce_the_same_terms(query, text):
    tokenizer = SearchTokenizer()
    assert set(tokenizer.extract_terms(text)) >= set(tokenizer.extract_keywords(query)) != set()


@pytest.mark.parametrize("text", ["are you there?", "Hi! How are you?", "привет, ты тут?", "你好，在吗？", "?!"])
def test_small_talk_has_no_keywords(text):
    assert SearchTokenizer().extract_keywords(text) == []


@given(st.text())
def test_keywords_are_a_subset_of_terms_without_punctuation(text):
    tokenizer = SearchTokenizer()
    terms = tokenizer.extract_terms(text)
    assert set(tokenizer.extract_keywords(text)) <= set(terms)
    assert all(term and all(character.isalnum() or not character.isascii() for character in term) for term in terms)
