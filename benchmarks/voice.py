"""Measure the word errors, time and memory of the local speech recognizer on synthesized speech.

python benchmarks/voice.py [--model MODEL] [--language CODE]
It needs the extra `voice`, espeak-ng and ffmpeg, and Linux.
"""

import argparse
import asyncio
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from talaria.app.factory import create_runtime
from talaria.channels import voice
from talaria.config.home import Home

SENTENCES = {
    "en": [
        "What is the weather like in London today?",
        "Please remind me to call my mother tomorrow morning.",
        "Add milk and bread to the shopping list.",
        "How much free space is left on the server?",
        "Send the report to the team before the meeting.",
    ],
    "ru": [
        "Какая сегодня погода в Москве?",
        "Напомни мне завтра утром позвонить маме.",
        "Добавь молоко и хлеб в список покупок.",
        "Сколько свободного места осталось на сервере?",
        "Отправь отчёт команде перед встречей.",
    ],
}


def split_words(text):
    return re.findall(r"\w+", text.lower().replace("ё", "е"))


def compute_edit_distance(expected, actual):
    """Return the Levenshtein distance between two lists of words."""
    row = list(range(len(actual) + 1))
    for number, word in enumerate(expected, 1):
        previous_row = row
        row = [number]
        for index, other in enumerate(actual):
            row.append(min(row[-1] + 1, previous_row[index + 1] + 1, previous_row[index] + (word != other)))
    return row[-1]


def get_recognizer_usage(directory):
    """Return the CPU seconds and peak MiB of the recognizer process, or None if it has exited.

    The process is identified by `directory` in its command line.
    """
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if re.search(rb"voice\.worker.*" + re.escape(directory.encode()), (process / "cmdline").read_bytes(), re.S):
                ticks = sum(map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:15]))
                peak = re.search(r"VmHWM:\s+(\d+)", (process / "status").read_text())
                return ticks / os.sysconf("SC_CLK_TCK"), int(peak[1]) // 1024
        except OSError:
            continue
    return None


async def main(directory, model, language):
    home = Home(Path(directory), dict(os.environ))
    settings = f"model: '{model}', language: '{language}'"
    home.config.write_text(f"voice: {{transcription: {{{settings}}}, replies: {{provider: espeak}}}}")
    async with create_runtime(home) as runtime:

        async def measure_transcription(label, audio):
            before = get_recognizer_usage(directory) or (0, 0)
            started_at = time.monotonic()
            text = await voice.transcribe_audio(runtime, audio, "voice.ogg", "")
            cpu, peak = get_recognizer_usage(directory)
            duration = time.monotonic() - started_at
            print(f"{label}: {duration:.1f} s, {cpu - before[0]:.1f} CPU s, peak {peak} MiB: {text[:90]!r}")
            return text

        await measure_transcription(
            "first note", await voice.synthesize_speech(runtime, SENTENCES[language or "en"][0], "")
        )
        for code in [language] if language else SENTENCES:
            sentences = SENTENCES[code]
            transcripts = [
                await measure_transcription(code, await voice.synthesize_speech(runtime, sentence, ""))
                for sentence in sentences
            ]
            pairs = zip(sentences, transcripts, strict=True)
            errors = sum(
                compute_edit_distance(split_words(expected), split_words(actual)) for expected, actual in pairs
            )
            print(f"{code}: {errors} errors in {len(split_words(' '.join(sentences)))} words")
        await measure_transcription(
            "20 sentences", await voice.synthesize_speech(runtime, " ".join(SENTENCES[language or "en"] * 4), "")
        )
        noise_command = [
            "ffmpeg",
            "-f",
            "lavfi",
            "-i",
            "anoisesrc=a=0.01:d=5:seed=1",
            "-c:a",
            "libopus",
            "-f",
            "ogg",
            "-",
        ]
        await measure_transcription("noise", subprocess.run(noise_command, capture_output=True, check=True).stdout)
        started_at = time.monotonic()
        while get_recognizer_usage(directory):
            await asyncio.sleep(1)
        print(f"it left after {time.monotonic() - started_at:.0f} s; load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="")
    parser.add_argument("--language", choices=SENTENCES, default="")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        asyncio.run(main(temp_directory, options.model, options.language))
