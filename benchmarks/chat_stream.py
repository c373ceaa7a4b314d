"""Measure the CPU time to render a streamed answer at two sizes: python benchmarks/chat_stream.py"""

import time

from talaria.cli.chat.transcript import TranscriptView
from talaria.core.events import Delta, Reply

DELTA_CHARS = 4
FRAME_CHARS = 200
# Name: the prefix of the answer, and the text that is repeated after it.
SAMPLES = {
    "paragraphs": ("", "Some **bold** words and `code` in a sentence. " * 6 + "\n\n"),
    "one code block": ("```python\n", "value = compute(first, 'second')  # why\n"),
    "one line": ("", "word after word "),
}


def measure_rendering(text: str) -> float:
    """Return the CPU seconds needed to stream `text` through the transcript view."""
    transcript = TranscriptView(str, lambda: 100)
    started_at = time.process_time()
    for start in range(0, len(text), DELTA_CHARS):
        transcript.handle_delta(Delta("text", text[start : start + DELTA_CHARS]))
        if start % FRAME_CHARS == 0:
            transcript.render_preview()
            transcript.drain_lines()
    transcript.handle_event(Reply(text))
    return time.process_time() - started_at


if __name__ == "__main__":
    for name, (prefix, unit) in SAMPLES.items():
        measure_rendering(prefix + unit * 9)  # warm-up
        timings = []
        for size in (12_000, 120_000):
            cpu_seconds = measure_rendering(prefix + unit * (size // len(unit)))
            timings.append(f"{size:,} characters {cpu_seconds:.2f} s")
        print(f"{name}: {', '.join(timings)}")
