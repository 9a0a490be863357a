import pytest

from sublet.model.documents import parse_documents
from sublet.model.errors import SubletError


@pytest.mark.parametrize(
    "content",
    [
        b"a: 1\n",
        b"\xef\xbb\xbfa: 1\r\n",
        b"---\n# note\n---\na: 1\n---\n",
        b'{\n\t"a": 1\n}',
        "a: 1".encode("utf-16"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert parse_documents(content, "f") == [{"a": 1}]


def test_a_date_stays_text():
    assert parse_documents("released: 2026-01-31", "f") == [{"released": "2026-01-31"}]


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a: 1\n b: 2", "line 2"),
        ("[" * 100_000, "nest"),
        ("[" * 500 + "]" * 500, "nested"),
        (ALIAS_BOMB, "aliases"),
        ("&a [*a]", "aliases"),
        (b"a: caf\xe9", "UTF-8"),
    ],
    ids=["syntax", "endless", "deep", "alias bomb", "alias loop", "latin-1"],
)
def test_a_bad_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(SubletError, match=cause):
        parse_documents(content, "f")
