"""A Hypothesis strategy that damages a good sample, as a bad disk, link or program might."""

from hypothesis import strategies as st

_AWKWARD = (
    *(b"", b"\0", b"\n", b"\r", b"\xff", b'"', b",", b"|", b"=", b"-", b":", b"[", b"{"),
    *(b"nan", b"inf", b"-1", b"0", b"1e999", b"9" * 400, b"null", "\u00b2".encode()),
)


@st.composite
def damaged(draw, *samples):
    """One of the samples (bytes) with up to four spans cut, repeated or overwritten."""
    data = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(data)))
        end = start + draw(st.sampled_from((0, 1, 1, 2, 8, 64, len(data))))
        filler = draw(st.sampled_from((*_AWKWARD, data[start:end] * 2)) | st.binary(max_size=4))
        data = data[:start] + filler + data[end:]
    return data


def damaged_text(*samples):
    """The same, for a parser that takes text."""
    return damaged(*(text.encode() for text in samples)).map(lambda b: b.decode(errors="replace"))
